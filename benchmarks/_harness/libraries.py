"""Background work for threads, in pure-Python libraries that know nothing of frames."""

import copy
import functools
import time
from collections.abc import Callable

from .timing import sized

NEEDS = ["networkx", "markdown_it"]
PIECES = 25  # in one call; each is about 1 ms


@functools.cache
def _pieces() -> list[Callable[[], object]]:
    import networkx
    from markdown_it import MarkdownIt

    text = "# Title\n\nSome *text* with a [link](here) and `code`.\n\n- one\n- two\n\n" * 15
    return [
        functools.partial(networkx.astar_path, networkx.grid_2d_graph(35, 35), (0, 0), (34, 34)),
        functools.partial(MarkdownIt().render, text),
        functools.partial(copy.deepcopy, [{"id": n, "tags": ["a", "b"]} for n in range(600)]),
    ]


def call(library: int, after_piece: Callable[[], object] = int) -> None:
    for _ in range(PIECES):
        _pieces()[library]()
        after_piece()


def calls(library: int, count: int) -> None:
    for _ in range(count):
        call(library)


class Work:
    """Counts pieces, each as the time that it takes with nothing beside it. So no overhead counts as work."""

    def __init__(self) -> None:
        self.pieces = [0] * len(_pieces())
        self._costs = [_seconds_for_a_piece(library) for library in range(len(self.pieces))]

    def call(self, library: int, worker: int | None = None, after_piece: Callable[[], object] = int) -> None:
        def count() -> None:
            self.pieces[library if worker is None else worker] += 1
            after_piece()

        call(library, count)

    @property
    def seconds(self) -> float:
        return sum(count * cost for count, cost in zip(self.pieces, self._costs, strict=True))


@functools.cache
def _seconds_for_a_piece(library: int) -> float:
    call(library)
    calls, began = sized(10, quick=1), time.perf_counter()
    for _ in range(calls):
        call(library)
    return (time.perf_counter() - began) / calls / PIECES
