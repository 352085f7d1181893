"""Each way in which a process is asked to end saves the game, under run() and under hosted()."""

import asyncio
import os
import signal
import subprocess
import textwrap

import pytest

import kerosene_async as ka
from tests.console.support import PseudoTerminal
from tests.support import WINDOWS, python_command, run_python

posix = pytest.mark.skipif(WINDOWS, reason="Windows has no hang-up, and no signal there ends a wait")
either_way = pytest.mark.parametrize("way", ["run", "host"])

HEAD = """
import asyncio, logging, os, pathlib, signal, sys, threading, time
import kerosene_async as ka

signal.signal(signal.SIGINT, signal.default_int_handler)  # a background shell ignores it
if sys.platform != "win32":
    signal.signal(signal.SIGHUP, signal.SIG_DFL)  # and nohup this one

def say(text):
    os.write(1, f"{text}\\n".encode())

def run(game, **options):
    ka.run(ka.Engine(game=game, **options), watchdog=None)

def host(game, **options):
    with ka.Engine(game=game, **options).hosted() as host:
        while host.tick():
            time.sleep(0.001)

class Saver(ka.Game):
    async def setup(self, ctx):
        self.ctx = ctx

    async def shutdown(self, ctx):
        say("saved")
"""

CHATTY = """
class Chatty(Saver):
    async def update(self, frame):
        if frame.index == 0:
            say("playing")

    async def shutdown(self, ctx):
        print("saving", flush=True)
        print("saving", file=sys.stderr)
        logging.getLogger("game").warning("saving")
        pathlib.Path(os.environ["SAVE"]).touch()
"""


def outcome(source):
    done = run_python(HEAD + textwrap.dedent(source))
    return done.returncode, done.stdout.split(), done.stderr


@either_way
@pytest.mark.parametrize("name", ["SIGTERM", "SIGBREAK" if WINDOWS else "SIGHUP"])
def test_a_signal_stops_in_order_and_then_has_its_default_action_again(name, way):
    source = f"""
        class Game(Saver):
            async def update(self, frame):
                signal.raise_signal(signal.{name})

        {way}(Game())
        say(signal.getsignal(signal.{name}) is signal.SIG_DFL)
    """
    assert outcome(source) == (0, ["saved", "True"], "")


@either_way
@pytest.mark.parametrize(("handler", "heard"), [("signal.SIG_IGN", []), ("lambda *_: say('own')", ["own"])])
def test_a_signal_that_the_program_ignores_or_handles_is_left_to_it(handler, heard, way):
    source = f"""
        class Game(Saver):
            async def update(self, frame):
                signal.raise_signal(signal.SIGTERM)
                say(self.ctx.engine.running)
                self.ctx.engine.stop()

        signal.signal(signal.SIGTERM, handler := {handler})
        {way}(Game())
        say(signal.getsignal(signal.SIGTERM) is handler)
    """
    assert outcome(source) == (0, [*heard, "True", "saved", "True"], "")


def test_between_ticks_a_signal_lets_the_host_finish_its_update_and_its_program():
    source = """
        with ka.Engine(game=Saver(), stop_timeout=3600).hosted() as host:
            while host.tick():
                signal.raise_signal(signal.SIGTERM)
                signal.raise_signal(signal.SIGTERM)
                say("updated")
        say(threading.active_count())
    """
    assert outcome(source) == (0, ["updated", "saved", "1"], "")


def test_a_host_that_ignores_the_result_of_its_ticks_is_ended_too():
    source = """
        with ka.Engine(game=Saver()).hosted() as host:
            signal.raise_signal(signal.SIGTERM)
            for _ in range(3):
                say(host.tick())
    """
    assert outcome(source) == (0, ["saved", "False"], "")


@posix
def test_a_host_that_no_longer_ticks_is_ended_after_the_timeout_and_saves():
    source = """
        with ka.Engine(game=Saver(), stop_timeout=0.5).hosted() as host:
            signal.raise_signal(signal.SIGTERM)
            time.sleep(3600)
    """
    assert outcome(source) == (0, ["saved"], "")


@posix
@pytest.mark.parametrize(
    "start",
    [
        "run(Chatty())",
        "host(Chatty())",
        "ka.run(Chatty(), console=True, dashboard=True)",
        "signal.signal(signal.SIGHUP, signal.SIG_IGN); ka.run(Chatty(), console=True)",
    ],
    ids=["run", "host", "console", "console that hears no signal"],
)
def test_writing_to_a_terminal_that_has_hung_up_does_not_cost_the_save(start, tmp_path):
    save = tmp_path / "save"
    with PseudoTerminal(f"{HEAD}{CHATTY}{start}\nprint('bye')", tmp_path, SAVE=str(save)) as terminal:
        terminal.expect("playing(.|\n)*kerosene>" if "console" in start else "playing")
        terminal.hang_up()
        assert (terminal.process.wait(45), save.exists()) == (0, True)


@posix
@either_way
def test_writing_to_a_pipe_whose_reader_the_signal_ended_does_not_cost_the_save(way, tmp_path):
    save = tmp_path / "save"
    with subprocess.Popen(
        python_command(f"{HEAD}{CHATTY}{way}(Chatty())"),
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        env=os.environ | {"SAVE": str(save)},
    ) as game:
        game.stdout.readline()
        game.stdout.close()
        game.send_signal(signal.SIGTERM)
    assert (game.returncode, save.exists()) == (0, True)


@either_way
def test_to_thread_cannot_hold_the_exit_and_calls_behind_stuck_ones_are_run(way):
    source = f"""
        class Game(Saver):
            async def setup(self, ctx):
                loop = asyncio.get_running_loop()
                for _ in range(32):
                    loop.run_in_executor(None, threading.Event().wait)
                loop.run_in_executor(None, say, "cancelled").cancel()
                loop.run_in_executor(None, say, "ran")
                ctx.engine.stop()

        {way}(Game(), stop_timeout=0.2)
    """
    code, said, log = outcome(source)
    assert (code, said) == (0, ["saved", "ran"])
    assert log.count("did not stop within 0.2 s and is left behind") == 32


@either_way
def test_a_call_of_to_thread_that_is_at_work_finishes_and_its_threads_end(way):
    source = f"""
        began, saved = threading.Event(), threading.Event()

        def write():
            began.set()
            saved.wait()
            time.sleep(0.05)
            say("written")

        class Game(Saver):
            async def setup(self, ctx):
                asyncio.get_running_loop().run_in_executor(None, write)
                await asyncio.to_thread(began.wait)
                ctx.engine.stop()

            async def shutdown(self, ctx):
                saved.set()

        {way}(Game(), grace=0)
        say([thread.name for thread in threading.enumerate()])
    """
    assert outcome(source) == (0, ["written", "['MainThread']"], "")


def test_the_threads_of_an_abandoned_host_end():
    source = """
        def ask(token):
            game.ctx.mailbox.call(int).result()

        class Game(Saver):
            async def update(self, frame):
                await asyncio.to_thread(int)
                self.ctx.ticker("physics", float)
                self.ctx.scope("level").thread("flush", lambda token: token.sleep(3600))
                self.ctx.thread("ask", lambda token: token.sleep(3600) and ask(token))
                signal.raise_signal(signal.SIGINT)
                signal.raise_signal(signal.SIGINT)

        try:
            host(game := Game(), workers=1)
        except KeyboardInterrupt:
            while threading.active_count() > 1:  # join() would refuse one that another is just starting
                time.sleep(0.001)
            say("ended")
    """
    assert outcome(source)[:2] == (0, ["ended"])


@pytest.mark.parametrize("is_hosted", [False, True])
def test_tasks_that_nothing_awaits_get_a_grace_before_the_loop_closes(is_hosted, caplog):
    saved, tasks = [], []

    async def save():
        await asyncio.sleep(0.02)
        await asyncio.to_thread(saved.append, True)

    @ka.module
    async def game(ctx):
        yield
        tasks.extend(map(asyncio.create_task, [save(), asyncio.Event().wait()]))

    if is_hosted:
        with ka.Engine([game], grace=0.5).hosted():
            pass
    else:
        ka.run(ka.Engine([game, quitter], grace=0.5), watchdog=None, manage_gc=False)
    assert saved == [True]
    assert "unfinished tasks will be cancelled: 'Event.wait' (1)" in caplog.text


@ka.module
async def quitter(ctx):
    ctx.engine.stop()
    yield
