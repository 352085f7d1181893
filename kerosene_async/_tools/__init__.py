"""The console, the dashboard, the watchdog and traces. They watch from above: no engine part knows them."""

from typing import Any

from ._command import CommandError, suggestion
from ._console import Console, add_command
from ._text import encodable, one_line
from ._trace import claim, finish_trace, start_trace, trace
from ._watchdog import DEFAULT_LIMIT, Watchdog, watchdog, watching


def new_session(console: bool, dashboard: bool) -> Any:
    """Call it while no frame waits, since prompt_toolkit and rich take long to import."""
    from ._session import Session

    return Session(console, dashboard)
