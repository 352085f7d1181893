"""The sides that spawn_join and fork_join share: the quickest schedulers, and what each lacks."""

from collections.abc import Awaitable, Callable

from . import hosts
from .model import Medians, Side, Target
from .timing import timed

Once = Callable[[], Awaitable[None]]

OURS = "kerosene"
IN_ENGINE = "kerosene in an Engine"
JOB_GROUP = "kerosene JobGroup"
TASK_GROUP = "TaskGroup"


def every_scheduler(
    jobs: int,
    *,
    counter: Once,
    job_group: Once,
    task_group: Once,
    create_task: Once,
    tonio: Once,
    asyncgui: Once,
    floor: Once,
) -> list[Side]:
    def side(name: str, host: Callable[..., hosts.Run], once: Once, **options: object) -> Side:
        return Side(name, host(timed, once, jobs, "jobs"), **options)

    eager = {"python": (3, 12), "note": "a job that never waits runs inside the spawn, and is never queued"}
    return [
        side(OURS, hosts.in_scheduler, counter, role="ours"),
        side(IN_ENGINE, hosts.in_engine, counter, role="ours"),
        side(JOB_GROUP, hosts.in_scheduler, job_group, role="ours"),
        side(TASK_GROUP, hosts.on_uvloop, task_group),
        side("create_task", hosts.on_uvloop, create_task),
        side("TaskGroup, eager", hosts.with_eager_tasks, task_group, **eager),
        side("create_task, eager", hosts.with_eager_tasks, create_task, **eager),
        side("TaskGroup, zuvloop", hosts.on_zuvloop, task_group, needs=["zuvloop"]),
        side("create_task, zuvloop", hosts.on_zuvloop, create_task, needs=["zuvloop"]),
        side(
            "TonIO",
            hosts.on_tonio,
            tonio,
            needs=["tonio"],
            note="cannot await asyncio code; has no priorities or handles, and its context variables are off",
        ),
        side(
            "asyncgui",
            hosts.on_uvloop,
            asyncgui,
            needs=["asyncgui"],
            note="runs a job inside the spawn; has no queue, and cannot await asyncio code",
        ),
        side(
            "bare coroutines", hosts.on_uvloop, floor, role="reference", note="the floor, with no scheduler"
        ),
    ]


def lead_over_peers(sides: list[Side]) -> Target:
    def lead(medians: Medians) -> float:
        peers = {TASK_GROUP, *(side.name for side in sides if side.role == "peer" and side.name in medians)}
        return min(medians[name]["time"] for name in peers) / medians[OURS]["time"]

    return Target("speed against the fastest peer", lead, "at least", 1, build="compiled")
