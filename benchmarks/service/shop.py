"""The application, with no scheduling in it. Served as it is, it is the plain side."""

import itertools
from collections import OrderedDict

from fastapi import FastAPI
from fastapi.responses import PlainTextResponse

from benchmarks._harness import libraries, sized
from benchmarks._harness.serving import handle

ENTRIES = sized(100_000, quick=100)  # each is 20 objects for the collector
REPLACED = 20  # by each lookup


class Entry:
    def __init__(self) -> None:
        self.fields = [[self] for _ in range(18)]


def write_report() -> None:
    for _ in range(sized(3, quick=1)):
        libraries.call(libraries.MARKDOWN)


class Shop:
    def __init__(self) -> None:
        self._keys = itertools.count()
        self._cache = OrderedDict((next(self._keys), Entry()) for _ in range(ENTRIES))
        write_report()  # its imports
        self.app = FastAPI()
        for handler in (self.lookup, self.search, self.export):
            self.app.get(f"/{handler.__name__}", response_class=PlainTextResponse)(handler)

    async def lookup(self) -> str:
        for _ in range(REPLACED):
            self.evict(self._cache.popitem(last=False)[1])
            self._cache[next(self._keys)] = Entry()
        return "/lookup\n"

    def evict(self, entry: Entry) -> None:
        """An old entry is simply dropped."""

    async def search(self) -> str:
        await handle()
        return "/search\n"

    def export(self) -> str:
        write_report()
        return "/export\n"
