"""A simulated display. Nothing here has a real vertical blank: a flip sleeps until the next one is due."""

import math
import random
import time

JITTER = 0.0003  # a flip returns up to this much late, on top of what the system's sleep adds
DROP_EVERY = 200  # of this many frames, one is held for an extra refresh, as by a compositor


class Display:
    def __init__(self, hz: float) -> None:
        self.period = 1 / hz
        self.refreshes = 0
        self.missed = 0  # because a flip came too late; those that it drops itself are not counted
        self._flips = 0
        self._shown_at = time.perf_counter()
        self._random = random.Random(0)

    def flip(self) -> None:
        self._flips += 1
        needed = max(1, math.ceil((time.perf_counter() - self._shown_at) / self.period))
        taken = needed + (self._flips % DROP_EVERY == 0)
        self.missed += needed - 1
        self.refreshes += taken
        self._shown_at += taken * self.period
        time.sleep(max(0.0, self._shown_at + self._random.uniform(0, JITTER) - time.perf_counter()))
