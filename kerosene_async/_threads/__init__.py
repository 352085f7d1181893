"""Managed threads, pools, worker processes, the mailbox and registries."""

from ._handover import MAX_QUEUED, LoopWaker, Reply, Request, main_thread_only
from ._mailbox import Mailbox, MailQueue, MailStats
from ._managed import StopToken, ThreadSet, ThreadStats, request_stop
from ._pool import Pool, PoolSet, core_of
from ._pool_core import EnginePools, PoolCore, PoolStats
from ._registry import Registry, close_registry
from ._timing import TOLERANCE, Lateness, wait_on_time
from ._to_thread import DefaultExecutor, handler_threads, to_thread
from ._workers import MOST_WORKERS, default_workers, workers_for_engine
