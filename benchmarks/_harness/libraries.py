"""Background work for threads, in pure-Python libraries that know nothing of frames."""

import copy
import functools
import time
from collections.abc import Callable

from .timing import sized

NEEDS = ["networkx", "markdown_it"]
NETWORKX, MARKDOWN, DEEPCOPY = range(3)
PIECES = 25  # in one call; each is about 1 ms


@functools.cache
def _piece(library: int) -> Callable[[], object]:
    if library == NETWORKX:
        import networkx

        return functools.partial(networkx.astar_path, networkx.grid_2d_graph(35, 35), (0, 0), (34, 34))
    if library == MARKDOWN:
        from markdown_it import MarkdownIt

        text = "# Title\n\nSome *text* with a [link](here) and `code`.\n\n- one\n- two\n\n" * 15
        return functools.partial(MarkdownIt().render, text)
    return functools.partial(copy.deepcopy, [{"id": n, "tags": ["a", "b"]} for n in range(600)])


def call(library: int, after_piece: Callable[[], object] = int) -> None:
    for _ in range(PIECES):
        _piece(library)()
        after_piece()


class Work:
    """Counts pieces, each as the time that it takes with nothing beside it. So no overhead counts as work."""

    def __init__(self) -> None:
        self.pieces = [0, 0, 0]
        self._costs = [_seconds_for_a_piece(library) for library in range(len(self.pieces))]

    def call(self, library: int, after_piece: Callable[[], object] = int) -> None:
        def count() -> None:
            self.pieces[library] += 1
            after_piece()

        call(library, count)

    @property
    def seconds(self) -> float:
        return sum(count * cost for count, cost in zip(self.pieces, self._costs, strict=True))


@functools.cache
def _seconds_for_a_piece(library: int) -> float:
    call(library)
    calls, began = sized(4, quick=1), time.perf_counter()
    for _ in range(calls):
        call(library)
    return (time.perf_counter() - began) / calls / PIECES
