"""Changes a random heap between the steps of a slicer, and inside its finalisers. Run it with two seeds.

Nothing live may be finalised, and what was dead when a pass began must be gone by the end of the next.
"""

import collections
import contextlib
import functools
import gc
import importlib
import itertools
import random
import sys
import threading
import time
import tracemalloc
import weakref

from kerosene_async._collector._slices import Slicer

LARGE = 2100  # items; more than a slicer traverses at once


class Slotted(list):
    __slots__ = ("extra",)


def suspended(*held):
    yield held


def started(items):
    generator = suspended(*items)
    next(generator)
    return generator, items  # a generator that is closed drops its own, even if its owner is then revived


def with_extra(items):
    holder = Slotted(items[1:])
    holder.extra = items[0]
    return holder


WRAPPERS = [
    list,
    tuple,
    set,
    frozenset,
    collections.deque,
    dict.fromkeys,
    collections.OrderedDict.fromkeys,
    lambda items: collections.defaultdict(lambda: items[0], enumerate(items[1:])),
    with_extra,
    started,
    lambda items: functools.partial(print, *items),
    lambda items: type("Made", (), {"items": items}),
    lambda items: ValueError(*items),
    lambda items: itertools.cycle(items),
]


def library_wrappers():
    """Those of the libraries that are installed. Each keeps its items where the collector can see them."""
    wrappers = []
    with contextlib.suppress(ImportError):
        array = type("Array", (importlib.import_module("numpy").ndarray,), {})
        wrappers.append(lambda items: vars(holder := array(3)).update(items=items) or holder)
    with contextlib.suppress(ImportError):
        model = importlib.import_module("pydantic").create_model("Model", items=(list, ...))
        wrappers.append(lambda items: model(items=items))
    with contextlib.suppress(ImportError):
        sprite = importlib.import_module("pygame.sprite")
        wrappers.append(
            lambda items: vars(holder := sprite.Sprite(sprite.Group())).update(all=items) or holder
        )
    with contextlib.suppress(ImportError):
        sql, orm = importlib.import_module("sqlalchemy"), importlib.import_module("sqlalchemy.orm")

        class Row(orm.declarative_base()):
            __tablename__ = "rows"
            id = sql.Column(sql.Integer, primary_key=True)
            parent_id = sql.Column(sql.ForeignKey("rows.id"))
            data = sql.Column(sql.PickleType)
            children = orm.relationship("Row", backref=orm.backref("parent", remote_side=id))

        wrappers.append(lambda items: Row(children=[Row(data=items)]))
    return wrappers


class Node:
    def __init__(self, heap):
        self.heap, self.number, self.links = heap, next(heap.numbers), []
        heap.nodes[self.number] = self
        heap.targets[self.number] = []

    def __del__(self):
        self.heap.on_finalised(self)


class Heap:
    """The real objects, and beside them a model by numbers, which says what is live."""

    def __init__(self, seed, slicer, wrappers):
        self.random, self.slicer, self.wrappers = random.Random(seed), slicer, wrappers
        self.numbers = itertools.count()
        self.roots = []
        self.nodes = weakref.WeakValueDictionary()
        self.targets = {}  # for each node, the numbers behind each of its links
        self.finalised, self.revived, self.faults = set(), set(), []
        self.is_calm = False

    def reach(self, numbers):
        found, unvisited = set(numbers), list(numbers)
        while unvisited:
            for each in set().union(*self.targets[unvisited.pop()]) - found:
                found.add(each)
                unvisited.append(each)
        return found

    def live(self):
        return self.reach([each.number for each in self.roots])

    def on_finalised(self, node):
        # What a finaliser revives was dead with it, and is still finalised.
        if node.number not in self.revived and node.number in self.live():
            self.faults.append(f"{node.number} was finalised while it was live")
        self.finalised.add(node.number)
        if not self.is_calm and self.random.random() < 0.02:
            self.revived |= self.reach([node.number])
            self.roots.append(node)
        if not self.is_calm and self.random.random() < 0.01:
            self.disturb()

    def some_node(self):
        """A dead one too, through its weak reference. That revives it."""
        node = self.nodes.get(self.random.choice(list(self.targets))) if self.targets else None
        if node is None or self.random.random() < 0.3:
            return Node(self)
        return node

    def change(self):
        choice, source = self.random.random(), self.some_node()
        self.revived |= self.reach([source.number]) & self.finalised
        if choice < 0.6:
            items = [self.some_node() for _ in range(self.random.randint(1, 3))]
            numbers = {each.number for each in items}
            if self.random.random() < 0.05:
                items += [Ballast(items[0]) for _ in range(LARGE)]
                self.random.shuffle(items)
            source.links.append(self.random.choice(self.wrappers)(items))
            self.targets[source.number].append(numbers)
        elif choice < 0.75 and source.links:
            self.targets[source.number].pop()
            source.links.pop()
        elif choice < 0.8:
            self.roots.append(source)
        elif choice < 0.87 and self.roots:
            self.roots.pop(self.random.randrange(len(self.roots)))
        elif source.links:
            link = self.random.choice(source.links)
            if isinstance(link, collections.deque):
                link.rotate()
            elif type(link) is list:
                link.reverse()
            elif type(link) is set:
                link.add(Ballast(None))

    def disturb(self):
        self.random.choice(
            [
                gc.collect,
                lambda: gc.collect(0),
                lambda: gc.collect(1),
                lambda: gc.get_objects(2),
                lambda: self.slicer.step(50),
                self.slicer.abandon,
                self.slicer.close,
                lambda: tracemalloc.stop() if tracemalloc.is_tracing() else tracemalloc.start(),
                self.collect_on_a_thread,
            ]
        )()

    def collect_on_a_thread(self):
        self.slicer.guard_until(self.random.choice([0.0, float("inf")]))
        thread = threading.Thread(target=gc.collect, args=[self.random.randrange(3)])
        thread.start()
        thread.join()

    def run_pass(self, most_size=sys.maxsize):
        self.slicer.begin(most_size)
        while self.slicer.is_at_work:
            self.slicer.step(self.random.choice([1, 7, 100, 3000]))
            if not self.is_calm:
                self.change()
                if self.random.random() < 0.003:
                    self.disturb()


class Ballast:
    __slots__ = ("target",)

    def __init__(self, target):
        self.target = target


def try_seed(seed, slicer, wrappers):
    heap = Heap(seed, slicer, wrappers)
    for _ in range(3):
        for _ in range(40):
            heap.change()
        heap.run_pass(heap.random.choice([sys.maxsize, sys.maxsize, heap.random.randrange(1 << 20)]))
    tracemalloc.stop()
    heap.is_calm = True
    while slicer.is_at_work:
        slicer.step(1000)
    dead, passes = heap.targets.keys() - heap.live(), slicer.passes
    heap.run_pass()
    heap.run_pass()
    left = [each.number for each in gc.get_objects() if type(each) is Node and each.heap is heap]
    assert slicer.passes == passes + 2, f"seed {seed}: a pass was abandoned for no reason"
    assert not dead & set(left), f"seed {seed}: garbage was left"
    assert heap.live() <= set(left) and not heap.faults, f"seed {seed}: {heap.faults}"
    heap.roots.clear()
    gc.collect()
    return len(dead)


def main(first, last, *options):
    wrappers = WRAPPERS + (library_wrappers() if "libraries" in options else [])
    slicer = Slicer(gc.collect, time.perf_counter)
    gc.callbacks.append(slicer.on_collection)
    gc.collect()
    gc.freeze()  # so that a pass covers little else
    print(sum(try_seed(seed, slicer, wrappers) for seed in range(int(first), int(last))), "dead nodes")
    slicer.begin(sys.maxsize)  # the interpreter exits in the middle of a pass
    slicer.step(100)


if __name__ == "__main__":
    main(*sys.argv[1:])
