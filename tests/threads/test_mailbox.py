import asyncio
import collections
import contextvars
import signal
import subprocess
import sys
import threading
import weakref
from dataclasses import dataclass

import pytest

import kerosene_async as ka
from tests.support import errors, python_command, send_signal, turns, until
from tests.threads.support import Thing, coroutine_function, fail, hosted, on_thread, stopped_by

BOTH_MODES = pytest.mark.parametrize("workers", [0, 2])


@dataclass
class Note:
    value: object = None


class Urgent(Note):
    pass


@pytest.mark.every_loop
@pytest.mark.parametrize("max_mail", [1, 7, 16_384])
async def test_mail_reaches_the_main_thread_in_order_for_each_sender(max_mail):
    received, threads = collections.defaultdict(list), set()

    def handle(note):
        threads.add(threading.get_ident())
        received[note.value[0]].append(note.value[1])

    def send(sender):
        for n in range(100):
            if n % 10:
                ctx.mailbox.post(Note((sender, n)))
            else:
                ctx.mailbox.call(handle, Note((sender, n)))

    async with hosted(max_mail=max_mail) as ctx:
        ctx.mailbox.on(Note, handle)
        await asyncio.gather(*[on_thread(send, sender) for sender in range(4)])
        await ctx.engine.settle()
        assert ctx.engine.stats().mail.delivered == 400
    assert received == {sender: list(range(100)) for sender in range(4)}
    assert threads == {threading.get_ident()}


@BOTH_MODES
async def test_a_message_goes_to_the_handler_of_its_nearest_class(workers):
    seen = []
    async with hosted(workers=workers) as ctx:
        ctx.mailbox.on(Note, lambda note: seen.append("note"))
        ctx.mailbox.post(Urgent())
        await ctx.engine.settle()
        ctx.mailbox.on(Urgent, lambda note: seen.append("urgent"))
        ctx.mailbox.on(object, seen.append)
        for message in (Urgent(), Note(), (1, 2), (), None):
            ctx.mailbox.post(message)
        ctx.mailbox.call(seen.append, "call")
    assert seen == ["note", "urgent", "note", (1, 2), (), None, "call"]


@BOTH_MODES
async def test_a_handler_that_a_handler_adds_takes_the_next_message(workers):
    seen = []
    async with hosted(workers=workers) as ctx:
        ctx.mailbox.on(Note, lambda note: ctx.mailbox.on(Urgent, seen.append))
        ctx.mailbox.post(Urgent(1))
        ctx.mailbox.post(Urgent(2))
    assert seen == [Urgent(2)]


@BOTH_MODES
async def test_a_handler_is_its_modules_code_and_leaves_the_senders_context_alone(workers):
    variable, jobs = contextvars.ContextVar("variable", default="unset"), []

    def handle(note):
        variable.set("handler's")
        jobs.append(ka.spawn(asyncio.Event().wait()))

    async with hosted(workers=workers) as ctx:
        async with ctx.scope("room") as room:
            room.mailbox.on(Note, handle)
            ctx.engine.mailbox.post(Note())
            await ctx.engine.settle()
        assert jobs[0].cancelled()
    assert variable.get() == "unset"


@BOTH_MODES
async def test_a_failing_handler_is_logged_and_the_rest_is_delivered(workers, caplog):
    seen = []
    async with hosted(workers=workers) as ctx:
        ctx.mailbox.on(Note, lambda note: seen.append(1 / note.value))
        ctx.mailbox.post(Note(0))
        ctx.mailbox.post(Note(1))
        await ctx.engine.settle()
        assert ctx.engine.running
    assert seen == [1]
    assert [each.getMessage() for each in errors(caplog)] == ["the handler of Note failed"]


@BOTH_MODES
@pytest.mark.parametrize("way", ["post", "call"])
async def test_an_exit_in_a_handler_stops_the_engine_in_order(workers, way):
    @ka.module
    async def quitter(ctx):
        ctx.mailbox.on(int, sys.exit)
        ctx.mailbox.post(3) if way == "post" else ctx.mailbox.call(sys.exit, 3)
        yield

    with pytest.raises(SystemExit, match="3"):
        await stopped_by(ka.Engine([quitter], workers=workers))


@BOTH_MODES
async def test_a_call_gives_its_result_or_its_exception_to_any_waiter(workers, caplog):
    async with hosted(workers=workers) as ctx:
        call = ctx.mailbox.call
        assert await on_thread(lambda: call(threading.get_ident).result()) == threading.get_ident()
        assert await asyncio.wrap_future(call(abs, -1)) == 1
        assert call(abs, -2).result() == 2
        for wait in (lambda: on_thread(lambda: call(fail).result()), lambda: asyncio.wrap_future(call(fail))):
            with pytest.raises(ValueError, match="on purpose"):
                await wait()
    assert not errors(caplog)


@BOTH_MODES
async def test_a_failed_call_that_nobody_can_read_is_logged_at_once(workers, caplog):
    async with hosted(workers=workers) as ctx:
        ctx.mailbox.call(fail)
        await ctx.engine.settle()
        assert len(errors(caplog)) == 1
    assert len(errors(caplog)) == 1


async def test_a_cancelled_call_never_runs():
    seen = []
    async with hosted() as ctx:
        assert ctx.mailbox.call(seen.append, 1).cancel()
    assert not seen


@BOTH_MODES
async def test_a_handler_may_wait_for_a_call(workers):
    seen = []
    async with hosted(workers=workers) as ctx:
        ctx.mailbox.on(Note, lambda note: seen.append(ctx.mailbox.call(abs, note.value).result()))
        for n in range(3):
            ctx.mailbox.post(Note(-n))
    assert sorted(seen) == [0, 1, 2]


async def test_a_full_mailbox_raises_on_the_main_thread_and_blocks_a_worker():
    seen = []
    async with hosted(max_mail=2) as ctx:
        ctx.mailbox.on(int, seen.append)
        ctx.mailbox.post(0)
        ctx.mailbox.post(1)
        for send in (lambda: ctx.mailbox.post(9), lambda: ctx.mailbox.call(seen.append, 9)):
            with pytest.raises(ka.QueueFullError, match="holds 2"):
                send()
        thread = ctx.thread("sender", lambda token: ctx.mailbox.post(2))
        thread.join(0.05)
        assert thread.is_alive()
        await until(lambda: len(seen) == 3)
    assert seen == [0, 1, 2]


async def test_a_sender_that_fills_the_mailbox_during_a_delivery_is_woken_by_the_next():
    seen = []

    def handle(n):
        seen.append(n)
        if n == 0:
            ctx.thread("sender", lambda token: [ctx.mailbox.post(n) for n in (1, 2)]).join(0.05)

    async with hosted(max_mail=1) as ctx:
        ctx.mailbox.on(int, handle)
        ctx.mailbox.post(0)
        await until(lambda: len(seen) == 3)
    assert seen == [0, 1, 2]


async def test_mail_posted_during_a_delivery_is_not_lost():
    """The bell has been answered, and the queue's length has been read."""
    seen = []

    def handle(n):
        seen.append(n)
        if n == 0:
            ctx.thread("sender", lambda token: ctx.mailbox.post(1)).join()

    async with hosted() as ctx:
        ctx.mailbox.on(int, handle)
        ctx.mailbox.post(0)
        await until(lambda: len(seen) == 2)
    assert seen == [0, 1]


@BOTH_MODES
async def test_a_handler_that_posts_to_itself_lets_the_loop_turn(workers):
    seen = []

    def handle(n):
        seen.append(n)
        if n < 200:
            ctx.mailbox.post(n + 1)

    async with hosted(workers=workers) as ctx:
        ctx.mailbox.on(int, handle)
        ctx.mailbox.post(0)
        await turns(2)
        assert len(seen) < 50
        await ctx.engine.settle()
        assert seen == list(range(201))


@pytest.mark.parametrize("fps", [60, 0.01, None])
@pytest.mark.parametrize("way", ["call", "post"])
async def test_a_thread_that_waits_on_the_mailbox_does_not_stall_a_stop(fps, way, caplog):
    sent, seen = [], []

    def send(mailbox, token):
        for last_words in range(5):
            while True:
                sent.append(last_words)
                mailbox.call(seen.append, last_words).result() if way == "call" else mailbox.post(last_words)
                if token.stopped:
                    break

    class Chatty(ka.Module):
        async def start(self, ctx):
            ctx.mailbox.on(int, seen.append)
            ctx.thread("sender", lambda token: send(ctx.mailbox, token))

        async def update(self, frame):
            pass

        async def stop(self, ctx):
            assert seen == sent

    async with ka.Engine([Chatty()], fps=fps, workers=1, max_mail=2, stop_timeout=3600):
        await until(lambda: sent)
    assert seen[-1] == 4
    assert not errors(caplog)


@pytest.mark.parametrize("way", ["call", "post"])
async def test_a_foreign_thread_is_answered_or_refused_when_the_engine_stops(way):
    def send():
        with pytest.raises(ka.ClosedError, match="engine has stopped"):
            while True:
                ctx.mailbox.call(seen.append, 1).result() if way == "call" else ctx.mailbox.post(1)

    seen = []
    async with hosted(max_mail=1) as ctx:
        ctx.mailbox.on(int, seen.append)
        senders = asyncio.gather(*[on_thread(send) for _ in range(3)])
        await until(lambda: len(seen) > 10)
    await senders


async def test_mail_for_a_closed_scope_is_dropped_and_the_type_is_free_again():
    seen = []
    async with hosted() as ctx:
        async with ctx.scope("first") as scope:
            scope.mailbox.on(Note, fail)
        ctx.mailbox.post(Note(1))
        await ctx.engine.settle()
        assert ctx.engine.stats().mail.dropped == 1
        with pytest.raises(ka.ClosedError, match="scope 'first'"):
            scope.mailbox.on(Note, fail)
        ctx.mailbox.on(Note, seen.append)
        ctx.mailbox.post(Note(2))
    assert seen == [Note(2)]


@BOTH_MODES
async def test_delivered_mail_and_removed_handlers_are_not_kept(workers):
    async with hosted(workers=workers) as ctx:
        things = [Thing() for _ in range(3)]
        references = [weakref.ref(each) for each in things]
        async with ctx.scope("room") as room:
            room.mailbox.on(Thing, [things.pop()].count)
            ctx.mailbox.post(things.pop())
            reply = ctx.mailbox.call(bool, things.pop())
            await ctx.engine.settle()
        assert reply.result()
        assert not any(each() for each in references)


async def test_misuse_is_refused_at_the_call():
    async with hosted() as ctx:
        mailbox = ctx.mailbox
        with pytest.raises(LookupError, match=r"mailbox\.on\(Note"):
            mailbox.post(Note())
        with pytest.raises(TypeError, match="needs a class"):
            mailbox.on(Note(), print)
        with pytest.raises(TypeError, match="async def"):
            mailbox.on(Note, coroutine_function)
        with pytest.raises(TypeError, match="not a coroutine"):
            mailbox.call(coroutine_function())
        with pytest.raises(ka.WrongThreadError):
            await on_thread(mailbox.on, Note, print)
        mailbox.on(Note, print)
        with pytest.raises(ValueError, match="already has a handler, from module 'host'"):
            mailbox.on(Note, print)
        with pytest.raises(TypeError, match=r"registry\.add"):
            mailbox.post(Note(), about=Thing())
        assert ctx.engine.stats().mail.pending == 0


def test_frames_go_on_and_sigterm_arrives_while_a_thread_posts_without_pause():
    program = """
        import kerosene_async as ka

        class Flood(ka.Game):
            async def setup(self, ctx):
                self.mail = 0
                ctx.mailbox.on(int, self.count)
                ctx.thread("flood", lambda token: self.flood(ctx.mailbox, token))

            def flood(self, mailbox, token):
                while not token.stopped:
                    mailbox.post(1)

            def count(self, message):
                self.mail += 1

            async def update(self, frame):
                if frame.index == 15:
                    print("flooded", self.mail > 0, flush=True)

            async def shutdown(self, ctx):
                print("saved")

        ka.run(Flood())
    """
    pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen(python_command(program), text=True, **pipes) as child:
        try:
            assert child.stdout.readline() == "flooded True\n"
            send_signal(child, signal.SIGTERM)
            output, problems = child.communicate(timeout=40)
        finally:
            child.kill()
    assert (child.returncode, output) == (0, "saved\n")
    assert "Traceback" not in problems


@pytest.mark.parametrize("workers", [0, 1])
async def test_each_message_and_the_log_of_its_failure_have_a_context_of_their_own(workers, caplog):
    user = contextvars.ContextVar("user", default="nobody")
    seen, logged_as = [], []

    def handle(login):
        seen.append(user.get())
        user.set(login)
        raise ValueError(login)

    def note_user(record):
        logged_as.append(user.get())
        return True

    caplog.handler.addFilter(note_user)
    try:
        async with hosted(workers=workers) as ctx:
            user.set("guest")
            ctx.mailbox.on(str, handle)
            user.set("sender")
            ctx.mailbox.post("ann")
            ctx.mailbox.post("bob")
    finally:
        caplog.handler.removeFilter(note_user)
    assert (seen, logged_as) == (["guest", "guest"], ["ann", "bob"])


@BOTH_MODES
@pytest.mark.parametrize("way", ["post", "call", "unload"])
async def test_mail_that_only_makes_a_coroutine_fails_with_the_way_out(workers, way, caplog):
    async def save(value):
        raise AssertionError("nothing awaits it")

    def forgetful(value):
        return save(value)

    async with hosted(workers=workers) as ctx:
        if way == "post":
            ctx.mailbox.on(Note, forgetful)
            ctx.mailbox.post(Note(0))
        elif way == "call":
            ctx.mailbox.call(forgetful, 0)
        else:
            registry = ctx.registry()
            registry.unload(registry.add(Note(0), on_unload=forgetful))
        await ctx.engine.settle()
        assert ctx.engine.running
    (logged,) = errors(caplog)
    assert "forgetful returned a coroutine" in str(logged.exc_info[1])
    assert "spawn" in str(logged.exc_info[1])
