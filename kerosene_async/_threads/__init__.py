"""Threads: stop tokens, managed threads, pools, the mailbox and registries."""
