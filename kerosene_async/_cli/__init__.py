"""The `kerosene` command: its options and its exit codes."""

from __future__ import annotations

import argparse
import contextlib
import functools
import platform
import sys
import traceback
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

from .. import _checks
from .._core import COMPILED
from .._errors import ModuleError
from .._threads import MOST_WORKERS
from .._tools import encodable, one_line
from ._launch import Refusal, launch
from ._new import new_game

FAILED, MISUSED, INTERRUPTED = 1, 2, 130

_TARGETS = """\
A TARGET is one of:
  game.py, package.module            run as a program; the options apply to its ka.run().
                                     If it calls none, its only Game is run.
  game.py:Name, package.module:Name  a Game or Module class or instance, an Engine,
                                     or a function that returns one.
Words after -- go to the game, in sys.argv.
"""


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise Refusal(f"{message}. See {self.prog} --help")


def _version() -> str:
    from importlib import metadata  # slow to import

    try:
        version = metadata.version("kerosene-async")
    except metadata.PackageNotFoundError:
        version = "(not installed)"
    core = "compiled" if COMPILED else "interpreted"
    return f"kerosene {version} ({core} core, Python {platform.python_version()})"


def _value(kind: type, check: Callable[..., Any], *limits: int, **options: bool) -> Callable[[str], Any]:
    def read(text: str) -> Any:
        value: object = text
        with contextlib.suppress(ValueError):  # left as text, which the check refuses
            value = kind(text)
        try:
            return check("it", value, *limits, **options)
        except (TypeError, ValueError) as error:
            raise argparse.ArgumentTypeError(str(error)) from None

    return read


def _parser() -> argparse.ArgumentParser:
    parser = _Parser(prog="kerosene", description="Run a game, or start a new one.", allow_abbrev=False)
    parser.add_argument("--version", action="store_true", help="show the version and the kind of core")
    commands = parser.add_subparsers(dest="command", metavar="COMMAND")
    add = functools.partial(commands.add_parser, allow_abbrev=False)

    about = "run a game, with memory tracking and the watchdog on"
    run = add("run", help=about, epilog=_TARGETS, formatter_class=argparse.RawDescriptionHelpFormatter)
    option = run.add_argument
    option("target", metavar="TARGET", help="a file or a module; see below")
    option("--fps", metavar="N", type=_value(float, _checks.number, infinite=True), help="inf is uncapped")
    option("--frames", metavar="N", type=_value(int, _checks.whole_number, 1), help="stop after N frames")
    threads = _value(int, _checks.whole_number, 0, MOST_WORKERS)
    option("--threads", metavar="N", type=threads, help="workers for each pool; 0 starts no thread")
    option("--console", action="store_true", help="take commands from a prompt, a pipe or a file")
    option("--dashboard", action="store_true", help="show live figures")
    option("--reload", action="store_true", help="patch the running game with each source file that is saved")
    option("--trace", metavar="FILE", help="write a trace, to open in Perfetto")
    either = run.add_mutually_exclusive_group().add_argument
    seconds = _value(float, _checks.number)
    either("--watchdog", metavar="SECONDS", type=seconds, help="report hitches this long (default: 0.1)")
    either("--no-watchdog", action="store_true", help="report none")
    option("--no-memory", action="store_true", help="do not turn memory tracking on")

    new = add("new", help="write a small game and its test")
    new.add_argument("name", metavar="NAME", help="the directory to write; nothing in it is overwritten")
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command and return its exit code. A game's SystemExit passes through."""
    words = list(sys.argv[1:] if argv is None else argv)
    cut = words.index("--") if "--" in words and words[0] == "run" else len(words)
    parser = _parser()
    try:
        options = parser.parse_args(words[:cut])
        if options.version:
            print(_version())
        elif options.command == "new":
            print(encodable(new_game(options.name), sys.stdout))
        elif options.command == "run":
            launch(options, words[cut + 1 :])
        else:
            parser.print_help(sys.stderr)
            return MISUSED
    except Refusal as refusal:
        return _report(refusal, MISUSED)
    except KeyboardInterrupt:
        return INTERRUPTED
    except ModuleError as error:  # logged with its traceback when it happened
        return _report(error, FAILED)
    except Exception as error:
        _show_traceback(error)
        return FAILED
    return 0


def _report(error: BaseException, code: int) -> int:
    if sys.stderr is not None:
        print(f"kerosene: error: {one_line(str(error))}", file=sys.stderr)
    return code


def _show_traceback(error: Exception) -> None:
    """From the game's own first frame, as Python would."""
    trace = error.__traceback__
    loaders = (__name__, "importlib")
    while trace is not None and str(trace.tb_frame.f_globals.get("__name__")).startswith(loaders):
        trace = trace.tb_next
    traceback.print_exception(type(error), error, trace)
