"""The garbage collector: timing it, and keeping its pauses short."""

from ._collector import DEFAULT_GROWTH, Collector, check_growth, collect_all, last_request
from ._pauses import CollectorStats, GcCallbacks, calls
