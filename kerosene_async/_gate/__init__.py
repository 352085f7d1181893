"""Who gets the GIL. Threads give way, unasked, to frames, to higher jobs and to higher calls."""

from ._referee import (
    GIL_ADVICE,
    FrameGate,
    engine_threads,
    frame_is_computing,
    give_way,
    referee,
)
from ._trap import can_trap
from ._watched import LoopThread, Worker, under_way
