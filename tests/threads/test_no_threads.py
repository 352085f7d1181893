import os

import pytest

from tests.support import run_python
from tests.threads.support import hosted

GAME = """
    import threading, kerosene_async as ka

    started, start = [], threading.Thread.start
    threading.Thread.start = lambda thread: started.append(thread) or start(thread)

    class World(ka.Game):
        async def setup(self, ctx):
            self.ctx, self.seen, self.sprites = ctx, set(), ctx.registry()
            ctx.mailbox.on(str, self.seen.add)
            self.sprite = self.sprites.add("unloaded", self.seen.add)
            self.ticker = ctx.ticker("physics", self.tick, hz=120)
            self.ticker.call(ctx.mailbox.post, "ticker call")
            self.load = ctx.spawn(self.load_level(ctx.pool("decode", 4)), priority=ka.Priority.LOW)

        def tick(self, dt):
            self.ctx.mailbox.post("tick")
            self.sprites.unload(self.sprite)

        async def load_level(self, pool):
            await ka.map(lambda n: self.ctx.streaming.load(n, abs, n), range(30), progress=True)
            await pool.run(lambda: self.ctx.mailbox.call(self.seen.add, "loaded").result())

        async def update(self, frame):
            if len(self.seen) == 4:
                self.ctx.engine.stop()

    ka.run(game := World())
    print(sorted(game.seen), bool(started))
"""


@pytest.mark.parametrize("threads", [0, 2])
def test_the_same_game_runs_with_threads_and_starts_none_without(threads):
    child = run_python(GAME, env={**os.environ, "KEROSENE_THREADS": str(threads)})
    assert child.stdout == f"['loaded', 'tick', 'ticker call', 'unloaded'] {bool(threads)}\n", child.stderr


async def test_a_thread_is_refused_with_the_way_out():
    async with hosted(workers=0) as ctx:
        with pytest.raises(RuntimeError, match=r"ticker.*service"):
            ctx.thread("flush", print)


async def test_mail_is_handled_directly_and_handlers_do_not_nest():
    events = []

    def handle(n):
        if n < 2:
            ctx.mailbox.post(n + 1)
        events.append(n)

    async with hosted(workers=0) as ctx:
        ctx.mailbox.on(int, handle)
        ctx.mailbox.post(0)
        assert events == [0, 1, 2]
        assert ctx.mailbox.call(abs, -1).done()


async def test_a_pool_call_is_a_job_and_never_runs_inline():
    ran = []
    async with hosted(workers=0) as ctx:
        call = ctx.pool("io", 4).submit(ran.append, 1)
        assert not ran
        await call
    assert ran == [1]
