"""Managed threads, pools, worker processes, the mailbox and registries."""

from ._gate import FrameGate, engine_threads, give_way, main_thread_only
from ._mailbox import CAPACITY, Mailbox, MailQueue, MailStats
from ._pool import (
    MAX_QUEUED,
    MOST_STREAMING_WORKERS,
    EnginePools,
    Pool,
    PoolSet,
    PoolStats,
    Streaming,
    core_of,
    open_streaming,
)
from ._pool_core import PoolCore
from ._registry import Registry, close_registry
from ._reply import LoopWaker, Reply, Request
from ._timing import TOLERANCE, Lateness, Meter, wait_on_time
from ._workers import (
    MOST_WORKERS,
    DefaultExecutor,
    StopToken,
    ThreadSet,
    ThreadStats,
    default_workers,
    request_stop,
    workers_for_engine,
)
