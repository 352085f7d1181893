"""Sentry's AsyncioIntegration treats a job as it treats a task. Each test has a process to itself."""

import textwrap

import pytest

from tests.support import run_python

pytest.importorskip("sentry_sdk")

PREAMBLE = """
import asyncio, logging, sentry_sdk, kerosene_async as ka
from sentry_sdk.integrations.asyncio import AsyncioIntegration

filed = []
logging.getLogger("kerosene_async").addHandler(logging.NullHandler())

class Nowhere(sentry_sdk.Transport):
    def capture_envelope(self, envelope):
        if event := envelope.get_event():
            filed.append((event["exception"]["values"][-1]["value"], event.get("user", {}).get("id")))

def set_up(*integrations):
    sentry_sdk.init(dsn="", transport=Nowhere(), integrations=integrations, auto_enabling_integrations=False)
    sentry_sdk.set_user({"id": "nobody"})
"""


def check(source):
    child = run_python(PREAMBLE + textwrap.dedent(source))
    assert (child.returncode, child.stderr) == (0, "")


@pytest.mark.parametrize("is_first", [True, False], ids=["before the scheduler", "after it"])
def test_an_error_is_filed_once_under_its_own_user_and_the_job_stays_a_job(is_first):
    check(f"""
        async def export(user, barrier):
            sentry_sdk.set_user({{"id": user}})
            await barrier.wait()
            raise ValueError(user)

        async def library():
            return ka.current_priority()

        async def who():
            return [asyncio.current_task()], await asyncio.create_task(library())

        async def main():
            if {is_first}:
                set_up(AsyncioIntegration())
            async with ka.Scheduler(wrap=lambda coro: coro) as jobs:
                if not {is_first}:
                    set_up(AsyncioIntegration())
                barrier = asyncio.Barrier(2)
                for user in ("ann", "bob"):
                    jobs.spawn(export(user, barrier))
                job = jobs.spawn(who(), priority=ka.Priority.LOW)
                assert (await job, job.get_name()) == (([job], ka.Priority.LOW), "who")
                jobs.spawn(who()).cancel()
            assert sorted(filed) == [("ann", "ann"), ("bob", "bob")], filed

        asyncio.run(main())
    """)


def test_without_the_integration_a_job_runs_its_own_coroutine():
    check("""
        async def main():
            set_up()
            async with ka.Scheduler() as jobs:
                assert jobs.spawn(coro := asyncio.sleep(0)).get_coro() is coro

        asyncio.run(main())
    """)


def test_a_request_keeps_the_scope_of_the_servers_task_and_a_refusal_is_no_error():
    check("""
        from kerosene_async import asgi

        async def app(scope, receive, send):
            sentry_sdk.set_user({"id": "ann"})
            raise ka.QueueFullError

        async def send(message):
            sentry_sdk.capture_exception(ValueError(message["type"]))

        async def main():
            set_up(AsyncioIntegration())
            async with ka.Scheduler():
                middleware = asgi.PriorityMiddleware(app, lambda scope: ka.Priority.HIGH)
                await middleware({"type": "http", "path": "/"}, None, send)
            assert filed == [("http.response.start", "ann"), ("http.response.body", "ann")], filed

        asyncio.run(main())
    """)


def test_the_user_of_one_message_does_not_reach_the_next():
    check("""
        def handle(user):
            if user:
                sentry_sdk.set_user({"id": user})
            sentry_sdk.capture_exception(ValueError(user))

        async def main():
            set_up(AsyncioIntegration())
            async with ka.Engine() as engine:
                engine.mailbox.on(str, handle)
                for user in ("ann", ""):
                    engine.mailbox.post(user)
            assert filed == [("ann", "ann"), ("", "nobody")], filed

        asyncio.run(main())
    """)
