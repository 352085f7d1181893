import asyncio
import threading
import weakref

import pytest

import kerosene_async as ka
from tests.support import errors, turns, until
from tests.threads.support import Gate, Thing, coroutine_function, fail, hosted, on_thread


async def test_objects_are_found_by_id_and_iterated_oldest_first():
    async with hosted() as ctx:
        registry = ctx.registry()
        a, b = registry.add("a"), registry.add("b")
        assert (registry.get(a), len(registry), b in registry) == ("a", 2, True)
        assert list(registry.items()) == [(a, "a"), (b, "b")]
        assert [registry.unload(a), registry.unload(a)] == [True, False]
        assert (registry.get(a), a in registry, list(registry)) == (None, False, ["b"])


async def test_an_iteration_skips_what_is_unloaded_or_added_meanwhile():
    async with hosted() as ctx:
        registry = ctx.registry()
        ids = [registry.add(each) for each in "abc"]
        objects, items = iter(registry), registry.items()
        assert next(objects) == next(items)[1] == "a"
        registry.unload(ids[1])
        registry.add("d")
        assert list(objects) == [each for _, each in items] == ["c"]


async def test_unloading_from_a_thread_drops_mail_about_it_and_cleans_up_on_the_main_thread():
    seen = []

    def manage(token):
        ctx.mailbox.post("before", about=doomed)
        ctx.mailbox.post("other", about=other)
        registry.unload(doomed)
        ctx.mailbox.post("after", about=doomed)

    async with hosted() as ctx:
        ctx.mailbox.on(str, seen.append)
        registry = ctx.registry()
        doomed = registry.add("doomed", lambda obj: seen.append((obj, threading.get_ident())))
        other = registry.add("other")
        ctx.thread("manager", manage).join()
        assert (list(registry), seen) == (["other"], [])
        await ctx.engine.settle()
        assert seen == ["other", ("doomed", threading.get_ident())]
        assert ctx.engine.stats().mail.dropped == 2


async def test_a_handler_that_unloads_an_object_stops_the_mail_behind_it():
    async with hosted() as ctx:
        registry, answers = ctx.registry(), []
        ctx.mailbox.on(int, lambda id: answers.append(registry.unload(id)))
        id = registry.add("target")
        for _ in range(3):
            ctx.mailbox.post(id, about=id)
        await ctx.engine.settle()
        assert answers == [True]


async def test_racing_threads_never_share_an_id_and_unload_each_object_once():
    unloaded = []

    def churn(registry):
        ids, won = [], 0
        for _ in range(300):
            ids.append(registry.add(Thing(), unloaded.append))
            won += sum(registry.unload(id) for id, _ in registry.items())
        return ids, won

    async with hosted() as ctx:
        registries = [ctx.registry(), ctx.registry()] * 2
        results = await asyncio.gather(*[on_thread(churn, each) for each in registries])
    assert len({id for ids, _ in results for id in ids}) == sum(won for _, won in results) == 1200
    assert len(unloaded) == len(set(unloaded)) == 1200


async def test_a_full_mailbox_loses_no_clean_up():
    unloaded = []
    async with hosted(max_mail=1) as ctx:
        registry = ctx.registry()
        for n in range(5):
            registry.unload(registry.add(n, unloaded.append))
    assert unloaded == [0, 1, 2, 3, 4]


@pytest.mark.parametrize("workers", [0, 2])
async def test_what_is_left_is_unloaded_after_the_modules_stop(workers):
    events = []

    @ka.module
    async def world(ctx):
        registry = ctx.registry()
        registry.add("tree", events.append)
        yield registry
        events.append(list(registry))

    async with ka.Engine([world], workers=workers) as engine:
        registry = engine.get("world")
    assert events == [["tree"], "tree"]
    with pytest.raises(ka.ClosedError, match="module 'world'"):
        registry.add("late")


@pytest.mark.parametrize("workers", [0, 2])
async def test_a_failing_clean_up_is_logged_at_once(workers, caplog):
    async with hosted(workers=workers) as ctx:
        registry = ctx.registry()
        assert registry.unload(registry.add("a", fail))
        await ctx.engine.settle()
        assert len(errors(caplog)) == 1
        assert ctx.engine.running


async def test_an_unloaded_object_is_not_kept():
    async with hosted() as ctx:
        registry = ctx.registry()
        id = registry.add(Thing(), bool)
        reference = weakref.ref(registry.get(id))
        registry.unload(id)
        await ctx.engine.settle()
        assert reference() is None


@pytest.mark.one_loop
async def test_misuse_is_refused_at_the_call():
    async with hosted() as ctx:
        registry = ctx.registry()
        with pytest.raises(TypeError, match="async def"):
            registry.add("a", coroutine_function)
        with pytest.raises(TypeError, match=r"the id that add\(\) returned"):
            registry.unload("a")
        assert len(registry) == 0


@pytest.mark.parametrize("busy_in", ["a tick", "a call"])
async def test_on_unload_waits_for_the_tick_under_way_and_the_main_thread_does_not(busy_in):
    gate, unloaded = Gate(), []
    async with hosted() as ctx:
        registry = ctx.registry()
        ids = [registry.add(n, unloaded.append) for n in range(100)]
        ticker = ctx.ticker("physics", gate if busy_in == "a tick" else float, hz=1000)
        if busy_in == "a call":
            ticker.call(gate)
        await until(lambda: gate.entered)
        for id in ids[:50]:
            registry.unload(id)
        assert await ctx.mailbox.call(len, registry) == 50  # other mail passes them
        await turns(5)
        assert unloaded == []
        gate.open()
        for id in ids[50:]:
            registry.unload(id)
        await until(lambda: len(unloaded) == 100)
    assert unloaded == list(range(100))


async def test_on_unload_does_not_wait_for_a_tick_that_began_after_the_unload():
    first, second, unloaded = Gate(), Gate(), []
    async with hosted() as ctx:
        registry = ctx.registry()
        id = registry.add("body", unloaded.append)
        ctx.ticker("physics", lambda dt: (second if first.entered else first)(), hz=1000)
        await until(lambda: first.entered)
        registry.unload(id)
        await ctx.mailbox.call(int)
        first.open()
        await until(lambda: unloaded and second.entered)
        second.open()
    assert unloaded == ["body"]


@pytest.mark.leaves_threads
async def test_a_tick_that_is_left_behind_costs_no_object_its_unload(caplog):
    gate, unloaded = Gate(), []
    async with hosted(stop_timeout=0.05) as ctx:
        ctx.registry().add("body", unloaded.append)
        ctx.ticker("physics", gate, hz=1000)
        await until(lambda: gate.entered)
    gate.open()
    assert unloaded == ["body"]
    assert "left behind" in errors(caplog)[0].getMessage()
