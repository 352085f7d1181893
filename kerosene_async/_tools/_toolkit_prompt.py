"""The prompt with history and completion. Imported only where prompt_toolkit is installed and wanted."""

from __future__ import annotations

import contextlib
import os
import sys
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

from prompt_toolkit import PromptSession
from prompt_toolkit.completion import CompleteEvent, Completer, Completion
from prompt_toolkit.document import Document
from prompt_toolkit.history import FileHistory
from prompt_toolkit.input import Input, create_input
from prompt_toolkit.output import create_output
from prompt_toolkit.output.vt100 import Vt100_Output

from ._plain_prompt import LEAD
from ._screen import Screen
from ._stdin import keeping_flags

if sys.platform != "win32":
    import termios

    from prompt_toolkit.input.vt100 import Vt100Input

    class _Keyboard(Vt100Input):
        @contextlib.contextmanager
        def raw_mode(self) -> Iterator[None]:
            """Keep Ctrl-C a signal: as a key it would go unread while a job spins."""
            with super().raw_mode():
                with contextlib.suppress(termios.error):
                    modes = termios.tcgetattr(self.fileno())
                    modes[3] |= termios.ISIG
                    modes[6][termios.VSUSP] = b"\0"  # a key, so that the modes are put back first
                    termios.tcsetattr(self.fileno(), termios.TCSANOW, modes)
                yield

        def attach(self, input_ready_callback: Callable[[], None]) -> Any:
            return self._keeping_flags(super().attach(input_ready_callback))

        def detach(self) -> Any:
            return self._keeping_flags(super().detach())

        @contextlib.contextmanager
        def _keeping_flags(self, manager: contextlib.AbstractContextManager[None]) -> Iterator[None]:
            with keeping_flags(self.fileno()), contextlib.ExitStack() as stack:
                with keeping_flags(self.fileno()):
                    stack.enter_context(manager)
                yield


def _keyboard() -> Input:
    if sys.platform != "win32":
        return _Keyboard(sys.stdin)
    return create_input()


class _Words(Completer):
    def __init__(self, complete: Callable[[str], list[str]]) -> None:
        self._complete = complete

    def get_completions(self, document: Document, complete_event: CompleteEvent) -> Iterable[Completion]:
        typed = len(document.get_word_before_cursor(WORD=True))
        return [Completion(word, -typed) for word in self._complete(document.text_before_cursor)]


class _History(FileHistory):
    """Where the file cannot be used, the history lasts for this run."""

    def __init__(self) -> None:
        state = os.environ.get("XDG_STATE_HOME") or os.path.expanduser("~/.local/state")
        super().__init__(os.path.join(state, "kerosene", "history"))

    def load_history_strings(self) -> Iterable[str]:
        with contextlib.suppress(OSError):
            return [*super().load_history_strings()][:1000]
        return []

    def store_string(self, string: str) -> None:
        with contextlib.suppress(OSError, UnicodeError):
            Path(os.fsdecode(self.filename)).parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            super().store_string(string)


class ToolkitPrompt:
    def __init__(self, screen: Screen, complete: Callable[[str], list[str]]) -> None:
        output = create_output(screen.out)
        if isinstance(output, Vt100_Output):
            output.enable_cpr = False  # a reply that came after the exit would be typed into the shell
        self._session: PromptSession[str] = PromptSession(
            LEAD,
            input=_keyboard(),
            output=output,
            history=_History(),
            completer=_Words(complete),
            complete_while_typing=False,
            reserve_space_for_menu=6,
            enable_suspend=True,
            erase_when_done=True,
        )
        self._app = self._session.app
        self._rendering = contextlib.ExitStack()  # other threads erase it, and must not meanwhile
        self._app.before_render += lambda app: self._rendering.enter_context(screen.held())
        self._app.after_render += lambda app: self._rendering.close()

    async def read(self) -> str | None:
        try:
            return await self._session.prompt_async(handle_sigint=False, set_exception_handler=False)
        except (EOFError, KeyboardInterrupt):
            return None
        finally:
            self._rendering.close()

    def erase(self) -> None:
        if self._app.is_running:
            self._app.renderer.erase()

    def draw(self) -> None:
        self._app.invalidate()
