"""Lantern Drift: an endless world, streamed under a memory budget. See README.md."""
