"""Replacing a file in one step, through a draft beside it, which a forked child may write."""

import contextlib
import gc
import glob
import os
import shutil
import signal
import sys
import warnings
from collections.abc import Callable
from pathlib import Path

from .. import _time
from ._children import die_with_parent, lower_priority

CAN_FORK = sys.platform == "linux"  # elsewhere the system's own libraries do not survive it
_THIS_RUN = os.urandom(4).hex()
CHILD_FAILED = 255  # as an exit code; any other but 0 is the errno of the write


def draft_for(path: Path) -> Path:
    """Beside the file that a link leads to, since a rename cannot leave its file system."""
    target = Path(os.path.realpath(path))
    return target.with_name(f".{target.name}.{_THIS_RUN}-{os.urandom(4).hex()}.draft")


def write_draft(draft: Path, content: bytes) -> None:
    draft.parent.mkdir(parents=True, exist_ok=True)
    with draft.open("wb") as file:
        file.write(content)
        file.flush()
        os.fsync(file.fileno())


def put_in_place(draft: Path, path: Path) -> None:
    """Whatever interrupts this, the file is whole, and either the old one or the new."""
    target = os.path.realpath(path)
    with contextlib.suppress(OSError):  # there is no old file, or its system has no modes
        shutil.copymode(target, draft)
    for pause in (0.01, 0.03, 0.1, 0.3, 1, None):
        try:
            os.replace(draft, target)
            break
        except PermissionError:  # Windows refuses while a program has either open, as a virus scanner does
            if pause is None or sys.platform != "win32":
                raise
            _time.nap(pause)
    with contextlib.suppress(OSError):  # not every system can sync a folder
        folder = os.open(draft.parent, os.O_RDONLY)
        try:
            os.fsync(folder)
        finally:
            os.close(folder)


def remove_drafts(path: Path) -> None:
    """Those that an earlier run has left, because it was killed."""
    target = Path(os.path.realpath(path))
    for draft in glob.glob(f".{glob.escape(target.name)}.*-*.draft", root_dir=target.parent):
        if _THIS_RUN not in draft:
            discard_draft(target.with_name(draft))


def discard_draft(draft: Path) -> None:
    with contextlib.suppress(OSError):
        draft.unlink()


class DraftingChild:
    """A forked copy of this process, which calls `snapshot` and writes the result to `draft`.

    It never replaces the file itself, so one that is late or orphaned can overwrite nothing.
    """

    def __init__(self, snapshot: Callable[[], bytes], draft: Path) -> None:
        assert sys.platform != "win32"
        parent = os.getpid()
        with warnings.catch_warnings(action="ignore"):  # about other threads' locks: its timeout covers them
            self._pid = os.fork()
        self._code: int | None = None
        if not self._pid:
            code = CHILD_FAILED
            try:
                gc.disable()  # a collection would copy every page, and run the parent's finalisers
                die_with_parent(parent)
                content = snapshot()
                try:
                    write_draft(draft, content)
                    code = 0
                except OSError as error:
                    code = error.errno or CHILD_FAILED
            finally:
                os._exit(code)
        lower_priority(self._pid)

    def exit_code(self) -> int | None:
        """None while it runs. Negative if a signal ended it."""
        assert sys.platform != "win32"
        if self._code is None:
            try:
                pid, status = os.waitpid(self._pid, os.WNOHANG)
                self._code = os.waitstatus_to_exitcode(status) if pid else None
            except ChildProcessError:  # the program reaps its children itself
                self._code = CHILD_FAILED
        return self._code

    def kill(self) -> None:
        assert sys.platform != "win32"
        if self.exit_code() is None:
            os.kill(self._pid, signal.SIGKILL)
