"""Ways to treat the garbage collector around a frame, for the sides that do without `manage_gc`."""

import contextlib
import gc
import sys
import sysconfig
import time
from collections.abc import Callable, Iterator

FrameFunction = Callable[[], bool]

_HAS_YOUNG_COLLECTIONS = not sysconfig.get_config_var("Py_GIL_DISABLED")


@contextlib.contextmanager
def young_only(frame: FrameFunction) -> Iterator[FrameFunction]:
    """Collect what each frame made, and freeze the rest. No pause is long, and no old cycle is ever freed."""

    def collected_frame() -> bool:
        goes_on = frame()
        if _HAS_YOUNG_COLLECTIONS:
            gc.collect(0)
            gc.freeze()
        return goes_on

    with _start_up_frozen():
        gc.disable()
        try:
            yield collected_frame
        finally:
            gc.enable()


@contextlib.contextmanager
def full_when_doubled(frame: FrameFunction) -> Iterator[FrameFunction]:
    """`young_only`, with a full collection whenever the number of allocated blocks has doubled."""

    def watched_frame() -> bool:
        nonlocal live
        goes_on = collected_frame()
        if sys.getallocatedblocks() >= 2 * live:
            gc.unfreeze()
            freeze_what_is_live()
            live = sys.getallocatedblocks()
        return goes_on

    with young_only(frame) as collected_frame:
        live = sys.getallocatedblocks()
        yield watched_frame


def freeze_what_is_live() -> None:
    gc.collect()
    gc.freeze()


@contextlib.contextmanager
def _start_up_frozen() -> Iterator[None]:
    freeze_what_is_live()
    try:
        yield
    finally:
        gc.unfreeze()


@contextlib.contextmanager
def pythons_rules(frame: FrameFunction) -> Iterator[FrameFunction]:
    yield frame


class CollectionTimer:
    """Times the collections inside `with`."""

    def __init__(self) -> None:
        self.seconds = self._began = 0.0

    def __enter__(self) -> "CollectionTimer":
        gc.callbacks.append(self._note)
        return self

    def __exit__(self, *error: object) -> None:
        gc.callbacks.remove(self._note)

    def _note(self, phase: str, info: object) -> None:
        if phase == "start":
            self._began = time.perf_counter()
        else:
            self.seconds += time.perf_counter() - self._began
