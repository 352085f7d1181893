"""Who gets the GIL. Threads give way, unasked, to frames, to higher jobs and to higher calls."""

from ._frames import FrameGate, engine_threads, frame_is_computing, give_way, hold_for_pool, release_one
from ._referee import GIL_ADVICE, referee
from ._switching import short_switch_interval, switch_interval
from ._trap import can_trap
from ._watched import LoopThread, under_way
from ._worker import Worker
