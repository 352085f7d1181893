"""The one protocol through which tools watch a scheduler or an engine."""

from __future__ import annotations

from typing import Any

from .._errors import log


class Instrument:
    """Override the events that you want. An instrument that raises is logged and detached."""

    def stepped(self, job: Any, start: float, end: float) -> None:
        """A job took a step, between these readings of the scheduler's timer. The loop's thread."""

    def span(self, kind: str, subject: Any, start: float, end: float) -> None:
        """A "frame", "mail", "pool", "tick", "gc" or "hitch" has ended, in real time. Any thread."""

    def slow_frame(self, slow: Any) -> None:
        """A frame was slow, for the reasons in this SlowFrame. The loop's thread."""

    def went_unseen(self, failure: Any) -> None:
        """Nobody read this Failure before its last holder went or its scheduler closed. Any thread."""

    def left_behind(self, kind: str, description: str) -> None:
        """A "job" or a "thread" outlasted its stop timeout. The loop's thread."""


class Instruments:
    """Those attached to one dispatcher. Any thread may `tell` them.

    The list is changed in place: compiled without a GIL, a field that is rebound may be freed under a reader.
    """

    __slots__ = ("_attached", "want_spans", "want_steps")

    def __init__(self) -> None:
        self._attached: list[Instrument] = []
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
                getattr(instrument, event)(*args)
            except Exception:
                self.detach(instrument)
                log.exception("the instrument %r failed and is detached", instrument)

    def _note_wants(self) -> None:
        kinds = [type(instrument) for instrument in self._attached.copy()]
        self.want_steps = any(kind.stepped is not Instrument.stepped for kind in kinds)
        self.want_spans = any(kind.span is not Instrument.span for kind in kinds)
