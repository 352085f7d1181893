"""The one protocol through which tools watch a scheduler or an engine."""

from __future__ import annotations

from typing import Any, final

from .._errors import log


class Instrument:
    """Define a method for each event that you want. An instrument that raises is logged and detached.

    - `stepped(job, start, end)`: a job took a step, between these readings of the scheduler's timer.
    - `span(kind, subject, start, end)`: a "frame", "mail", "pool", "tick", "gc" or "hitch" has ended, in real
      time. Any thread.
    - `slow_frame(slow)`: a frame was slow, for the reasons in this SlowFrame.
    - `went_unseen(failure)`: nobody read this Failure before its last holder went or its scheduler closed.
      Any thread.
    - `left_behind(kind, description)`: a "job" or a "thread" outlasted its stop timeout.
    """


@final
class Instruments:
    """Those attached to one dispatcher. Any thread may `tell` them."""

    def __init__(self) -> None:
        self._attached: list[Any] = []  # never rebound, since other threads read it
        self.want_steps = self.want_spans = False  # so that events which nobody wants cost nothing

    def attach(self, instrument: Instrument) -> None:
        self._attached.append(instrument)
        self._note_wants()

    def detach(self, instrument: Instrument) -> None:
        try:
            self._attached.remove(instrument)
        except ValueError:
            return
        self._note_wants()

    def tell(self, event: str, *args: object) -> None:
        """Call the method named `event` on each."""
        for instrument in self._attached.copy():
            try:
                if hasattr(instrument, event):
                    getattr(instrument, event)(*args)
            except Exception:
                self.detach(instrument)
                log.exception("the instrument %r failed and is detached", instrument)

    def _note_wants(self) -> None:
        self.want_steps = any(hasattr(each, "stepped") for each in self._attached.copy())
        self.want_spans = any(hasattr(each, "span") for each in self._attached.copy())
