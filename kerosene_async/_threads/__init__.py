"""Managed threads, pools, worker processes, the mailbox and registries."""

from ._engine_pools import EnginePools, PoolSet
from ._handlers import handler_threads
from ._handover import MAX_QUEUED, LoopWaker, Reply, Request, main_thread_only
from ._mailbox import CAPACITY, Mailbox, MailQueue, MailStats
from ._managed import StopToken, ThreadSet, ThreadStats, request_stop
from ._pool import Pool, PoolCore, PoolStats, core_of
from ._registry import Registry, close_registry
from ._timing import TOLERANCE, Lateness, wait_on_time
from ._to_thread import DefaultExecutor, to_thread
from ._workers import MOST_WORKERS, default_workers, workers_for_engine
