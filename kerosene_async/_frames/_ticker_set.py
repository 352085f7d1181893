"""The tickers of one module or scope."""

from __future__ import annotations

from collections.abc import Callable

from .._core import GameTime, Owner
from .._threads import ThreadSet
from ._frames import Frames
from ._ticker import FrameTicker, ThreadTicker, Ticker, TickerStats


class TickerSet:
    def __init__(self, owner: Owner, frames: Frames, game_time: GameTime, threaded: bool) -> None:
        self.threads = ThreadSet(owner)
        self._owner = owner
        self._frames = frames
        self._game_time = game_time
        self._threaded = threaded
        self._tickers: list[Ticker] = []
        self._prune_at = 0

    def start(
        self, name: str, fn: Callable[[float], object], hz: float, on_crash: Callable[[BaseException], object]
    ) -> Ticker:
        ticker: Ticker
        if self._threaded:
            ticker = ThreadTicker(name, self._owner, self._game_time, fn, hz, on_crash)
            ticker._start(self.threads)
        else:
            ticker = FrameTicker(name, self._owner, self._game_time, fn, hz, on_crash)
            ticker._start(self._frames.beat)
            self._frames.sequence.add_ticker(ticker)
        if len(self._tickers) >= self._prune_at:
            self._tickers = [other for other in self._tickers if not other._stopped]
            # A short list is pruned at each start. A long one must double first, or a crowd is quadratic.
            self._prune_at = 0 if len(self._tickers) < 64 else 2 * len(self._tickers)
        self._tickers.append(ticker)
        if self._frames.halted:
            ticker.stop()
        return ticker

    def move_to(self, game_time: GameTime) -> None:
        self._game_time = game_time
        for ticker in self._tickers:
            ticker._game_time = game_time

    def request_stop(self) -> None:
        for ticker in self._tickers:
            ticker.stop()

    def stats(self) -> list[TickerStats]:
        return [ticker._stats() for ticker in self._tickers]
