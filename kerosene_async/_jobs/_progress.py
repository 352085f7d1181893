"""The progress bar of map(). Imported on first use, because it imports rich."""

import contextlib
from collections.abc import Callable, Iterator

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn

from .. import _time

_REFRESH_EVERY = 0.1
_console = Console(stderr=True)  # shared, so that rich stacks bars that overlap in time


@contextlib.contextmanager
def progress_bar(name: str, total: int | None) -> Iterator[Callable[[int, int | None], None]]:
    """Yield the function to report to. It redraws the bar itself, so there is no refresh thread."""
    bar = Progress(
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        MofNCompleteColumn(),
        TimeElapsedColumn(),
        console=_console,
        auto_refresh=False,
        redirect_stdout=False,
    )
    task = bar.add_task(name if name.isprintable() else repr(name), total=total)
    drawn_at = _time.now()

    def report(done: int, total: int | None) -> None:
        nonlocal drawn_at
        bar.update(task, completed=done)
        if _time.now() - drawn_at >= _REFRESH_EVERY:
            bar.refresh()
            drawn_at = _time.now()

    with bar:
        yield report
