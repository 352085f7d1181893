"""A model of a display, on whatever time it is given."""

import math
import random


class Display:
    """`flip(now)` says when a present that is called then returns."""

    def __init__(self, hz=59.94, *, jitter=0.0, drops=0.0, lead=0.0, queue=0, seed=0):
        self.hz = hz  # None: presents do not wait
        self.jitter = jitter  # the most by which a return is late
        self.drops = drops  # the share of frames that the compositor holds for one more refresh
        self.lead = lead  # what a present costs, before the refresh
        self.queue = queue  # frames that the swap chain takes without waiting
        self.missed = 0
        self._random = random.Random(seed)
        self._shown_at = 0.0

    def flip(self, now):
        ready = now + self.lead
        if self.hz is None:
            return ready + 0.00005
        period = 1 / self.hz
        wait = max(1, math.ceil((ready - self._shown_at) / period)) + (self._random.random() < self.drops)
        self.missed += wait - 1
        self._shown_at += wait * period
        return max(ready, self._shown_at - self.queue * period) + self._random.uniform(0, self.jitter)
