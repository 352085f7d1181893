"""ka.run, signals and the exit of the process, each in a child process."""

import asyncio
import contextlib
import signal
import subprocess
import textwrap
import time

import pytest

import kerosene_async as ka
from tests.support import FAST_LOOP, python_command, run_python, send_signal

HEAD = """
import asyncio, contextlib, gc, logging, os, signal, sys, threading, time
import kerosene_async as ka

logging.getLogger("kerosene_async").setLevel(logging.ERROR)  # on a busy machine the watchdog warns

def say(text):
    os.write(1, f"{text}\\n".encode())

async def forever():
    await asyncio.Event().wait()

async def stubborn():
    while True:
        with contextlib.suppress(BaseException):
            await forever()

class Part(ka.Module):
    def __init__(self, name):
        self.name = name

    async def stop(self, ctx):
        await asyncio.sleep(0)
        say(f"stop-{self.name}")

class Base(ka.Game):
    def modules(self):
        return [Part("a"), Part("b")]

    async def shutdown(self, ctx):
        say("shutdown")
"""
ROLLBACK = ["stop-b", "stop-a"]
ORDERLY = ["shutdown", *ROLLBACK]


def run(source):
    done = run_python(HEAD + textwrap.dedent(source))
    return done.returncode, done.stdout.split(), done.stderr


class Child:
    def __init__(self, process):
        self.process = process

    def signal_after(self, line, number):
        assert self.process.stdout.readline().decode().strip() == line
        send_signal(self.process, number)

    def end(self):
        out, err = self.process.communicate(timeout=45)
        return self.process.returncode, out.decode().split(), err.decode()


@contextlib.contextmanager
def child(source):
    # A shell starts background commands with SIGINT ignored, and their children inherit that.
    head = HEAD + "signal.signal(signal.SIGINT, signal.default_int_handler)\n"
    pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen(python_command(head + textwrap.dedent(source)), bufsize=0, **pipes) as process:
        try:
            yield Child(process)
        finally:
            process.kill()


def test_it_runs_on_the_fast_loop_returns_after_stop_and_puts_the_process_back():
    source = """
        def settings():
            handlers = [signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)]
            collector = gc.isenabled(), gc.get_threshold(), gc.callbacks[:]
            return handlers, collector, round(sys.getswitchinterval(), 5), logging.root.handlers[:]

        class Game(Base):
            async def setup(self, ctx):
                self.engine = ctx.engine
                say(type(asyncio.get_running_loop()).__module__.split(".")[0])

            async def update(self, frame):
                if frame.index == 2:
                    self.engine.stop()

        before = settings()
        ka.run(Game())
        say(settings() == before)
        say(threading.active_count())
    """
    assert run(source) == (0, [FAST_LOOP, *ORDERLY, "True", "1"], "")


def test_it_takes_a_module_or_an_engine_again_and_again_on_any_thread():
    source = """
        @ka.module
        async def brief(ctx):
            ctx.engine.stop()
            yield
            say("stopped")

        ka.run(brief)
        ka.run(ka.Engine([brief]))
        thread = threading.Thread(target=ka.run, args=(brief,))
        thread.start()
        thread.join()
    """
    assert run(source) == (0, ["stopped"] * 3, "")


@pytest.mark.parametrize(("target", "message"), [(ka.Game, r"run\(Game\(\)\)"), (3, "not 3")])
def test_it_refuses_what_it_cannot_run(target, message):
    with pytest.raises(TypeError, match=message):
        ka.run(target)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
@pytest.mark.parametrize("factory", ["None", "asyncio.new_event_loop", "asyncio.SelectorEventLoop"])
def test_a_signal_wakes_any_loop_that_has_nothing_to_do(factory, number):
    source = f"""
        @ka.module
        async def idle(ctx):
            threading.Timer(0.1, say, ["ready"]).start()
            yield
            say("stopped")

        with contextlib.suppress(KeyboardInterrupt):
            ka.run(ka.Engine([idle], fps=None), watchdog=None, loop_factory={factory})
    """
    with child(source) as game:
        game.signal_after("ready", number)
        assert game.end() == (0, ["stopped"], "")


def test_it_runs_on_the_loop_from_loop_factory_and_closes_it():
    @ka.module
    async def look(ctx):
        seen.append(asyncio.get_running_loop())
        ctx.engine.stop()
        yield

    seen, loop = [], asyncio.new_event_loop()
    ka.run(look, loop_factory=lambda: loop)
    assert seen == [loop] and loop.is_closed()


def closed_loop():
    with contextlib.closing(asyncio.new_event_loop()) as loop:
        return loop


@pytest.mark.parametrize(
    ("factory", "kind", "message"),
    [
        ("uvloop", TypeError, "asyncio.new_event_loop, needs a function, not 'uvloop'"),
        (closed_loop(), TypeError, "without calling it"),
        (asyncio.sleep, TypeError, "`async def`"),
        (lambda debug: None, TypeError, "to take no argument"),
        (lambda: None, TypeError, "returned None, not an event loop"),
        (closed_loop, ValueError, "closed or running.*a new one each time"),
    ],
    ids=["name", "loop", "async", "argument", "no result", "closed"],
)
def test_a_bad_loop_factory_is_named_and_changes_nothing(factory, kind, message):
    before = signal.getsignal(signal.SIGINT)
    with pytest.raises(kind, match=f"loop_factory.*{message}"):
        ka.run(ka.Game(), loop_factory=factory)
    assert signal.getsignal(signal.SIGINT) is before


def test_a_loop_factory_that_fails_is_called_once():
    calls = []
    with pytest.raises(ZeroDivisionError):
        ka.run(ka.Game(), loop_factory=lambda: calls.append(1) or 1 / 0)
    assert calls == [1]


async def test_inside_a_loop_it_points_to_async_with():
    with pytest.raises(RuntimeError, match="async with Engine"):
        ka.run(ka.Game())


def test_a_fatal_error_is_logged_and_raised_after_an_orderly_stop():
    code, out, err = run("""
        class Game(Base):
            async def setup(self, ctx):
                ctx.ticker("physics", lambda dt: 1 / 0)
        try:
            ka.run(Game())
        except ka.EngineThreadError as error:
            say(type(error.__cause__).__name__)
    """)
    assert (code, out) == (0, [*ORDERLY, "ZeroDivisionError"])
    assert err.count("ticker 'physics' of module 'Game' failed") == 1


@pytest.mark.parametrize(
    ("hook", "statement", "expected"),
    [
        ("preload", "sys.exit(3)", []),
        ("setup", "sys.exit(3)", ROLLBACK),
        ("update", "sys.exit(3)", ORDERLY),
        ("setup", "ctx.spawn(leave())", ORDERLY),
        ("setup", "ctx.thread('t', lambda token: ctx.mailbox.call(sys.exit, 3))", ORDERLY),
    ],
)
def test_sys_exit_stops_in_order_and_sets_the_exit_code(hook, statement, expected):
    source = f"""
        async def leave():
            await ka.next_frame()
            sys.exit(3)

        class Game(Base):
            async def {hook}(self, ctx):
                {statement}
        ka.run(Game())
    """
    assert run(source) == (3, expected, "")


@pytest.mark.parametrize(("number", "ending"), [(signal.SIGTERM, "returned"), (signal.SIGINT, "interrupted")])
@pytest.mark.parametrize(
    ("hook", "statement", "expected"),
    [
        ("preload", "say('ready'); await forever()", []),
        ("setup", "say('ready'); await forever()", ROLLBACK),
        ("setup", "say('ready')", ORDERLY),
        ("update", "ctx.index or say('ready')", ORDERLY),
        ("update", "say('ready'); await forever()", ORDERLY),
        ("setup", "ctx.mailbox.on(int, int); ctx.thread('t', lambda token: flood(ctx, token))", ORDERLY),
    ],
    ids=["preload", "setup", "idle", "frames", "stalled frame", "flood of mail"],
)
def test_a_signal_stops_in_order_whenever_it_arrives(hook, statement, expected, number, ending):
    source = f"""
        def flood(ctx, token):
            ctx.mailbox.call(int).result()
            for count in range(sys.maxsize):
                ctx.mailbox.post(count)
                if count == 20_000:
                    say("ready")
                if token.stopped:
                    return

        class Game(Base):
            async def {hook}(self, ctx):
                {statement}
        try:
            ka.run(Game())
            say("returned")
        except KeyboardInterrupt:
            say("interrupted")
    """
    with child(source) as game:
        game.signal_after("ready", number)
        code, out, err = game.end()
    assert (code, out) == (0, [*expected, ending])
    assert "Traceback" not in err


@pytest.mark.parametrize("where", ["job", "update", "shutdown"])
def test_a_second_ctrl_c_ends_a_spinning_process_and_shows_where(where):
    source = f"""
        def spin_here(engine):
            say("ready")
            while engine.running:
                pass
            say("asked")
            while True:
                pass

        class Game(Base):
            async def setup(self, ctx):
                self.engine = ctx.engine
                ctx.spawn(self.later())

            async def later(self):
                await ka.wait_frames(2)
                await self.job(None)

            async def job(self, _):
                say("ready")

            async def {where}(self, _):
                spin_here(self.engine)
        ka.run(Game())
    """
    with child(source) as game:
        game.signal_after("ready", signal.SIGINT)
        if where == "shutdown":
            assert game.process.stdout.readline() == b"ready\n"
        game.signal_after("asked", signal.SIGINT)
        code, _, err = game.end()
    assert code == 130
    assert "in spin_here" in err.partition("Interrupted again")[2]


def test_a_second_sigterm_does_not_cut_a_save_short():
    source = """
        class Game(Base):
            async def setup(self, ctx):
                say("ready")

            async def shutdown(self, ctx):
                signal.raise_signal(signal.SIGTERM)
                await super().shutdown(ctx)
        ka.run(Game())
    """
    with child(source) as game:
        game.signal_after("ready", signal.SIGTERM)
        assert game.end() == (0, ORDERLY, "")


@pytest.mark.parametrize(("statement", "expected"), [("await forever()", ROLLBACK), ("pass", ORDERLY)])
def test_ctrl_c_under_a_hosts_asyncio_run_stops_in_order(statement, expected):
    source = f"""
        class Game(Base):
            async def setup(self, ctx):
                say("ready")
                {statement}

        async def main():
            async with Game():
                await forever()
        try:
            asyncio.run(main())
        except KeyboardInterrupt:
            say("interrupted")
    """
    with child(source) as game:
        game.signal_after("ready", signal.SIGINT)
        assert game.end() == (0, [*expected, "interrupted"], "")


def test_a_generator_that_a_job_left_behind_holds_open_does_not_delay_run():
    code, out, err = run("""
        @contextlib.asynccontextmanager
        async def dead_link():
            try:
                yield
            finally:
                await forever()

        @ka.module(stop_timeout=0.1)
        async def lobby(ctx):
            async with dead_link():
                ctx.engine.stop()
                yield
                await forever()

        ka.run(ka.Engine([Part("a"), lobby], stop_timeout=1))
    """)
    assert (code, out) == (1, ["stop-a"])
    assert "'lobby.stop' of module 'lobby' did not stop" in err


@pytest.mark.parametrize("runner", ["ka.run(engine)", "asyncio.run(host())"])
def test_nothing_left_behind_delays_the_exit_or_adds_noise_to_it(runner):
    source = f"""
        asleep = threading.Semaphore(0)

        def sleep(_):
            asleep.release()
            time.sleep(3600)

        @ka.module(stop_timeout=0.2)
        async def stuck(ctx):
            ctx.spawn(stubborn(), priority=ka.Priority.HIGH)
            ctx.thread("thread", sleep)
            ctx.pool("pool").submit(sleep, None)
            for _ in range(2):
                await asyncio.to_thread(asleep.acquire)
            ctx.engine.stop()
            yield
            await stubborn()

        async def host():
            async with engine:
                await engine.wait_stopped()

        engine = ka.Engine([Part("a"), stuck], workers=1, grace=0)
        {runner}
    """
    code, out, err = run(source)
    assert (code, out) == (1, ["stop-a"])
    assert err.count("is left behind") == 4
    assert "stop() of module 'stuck' failed" in err.splitlines()[-1]


def test_a_sleep_is_not_early_on_a_loop_with_a_coarse_clock():
    def coarse_loop():
        loop = asyncio.SelectorEventLoop()
        loop._clock_resolution = 0.5
        return loop

    class Sleeper(ka.Game):
        async def setup(self, ctx):
            ctx.spawn(self.keep_the_loop_turning())
            began = time.perf_counter()
            await asyncio.sleep(0.02)
            self.slept = time.perf_counter() - began
            ctx.engine.stop()

        async def keep_the_loop_turning(self):
            while True:
                await asyncio.sleep(0)

    ka.run(game := Sleeper(), loop_factory=coarse_loop)
    assert game.slept >= 0.0199
