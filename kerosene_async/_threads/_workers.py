"""How many worker threads to use."""

import os

MOST_WORKERS = 1024


def default_workers() -> int:
    """`KEROSENE_THREADS` if it is set, else the usable cores less one, and at least 1. Any thread.

    Zero means no threads: tickers run inside the frame, and pool calls run as jobs.
    """
    text = os.environ.get("KEROSENE_THREADS", "").strip()
    if not text:
        cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
        return max(1, min((cores or 1) - 1, MOST_WORKERS))
    if not (text.isascii() and text.isdigit() and len(text) < 10 and int(text) <= MOST_WORKERS):
        raise ValueError(
            f"KEROSENE_THREADS must be a whole number from 0 to {MOST_WORKERS}, not {text!r}: "
            "unset it to use the default"
        )
    return int(text)
