"""The three priorities."""

import enum


class Priority(enum.IntEnum):
    """When a job's result is needed. A ready job of higher priority runs before any lower one.

    The values give the run order, so sorting puts HIGH first.
    """

    HIGH = 0
    """Needed this frame."""
    MEDIUM = 1
    """Needed next frame."""
    LOW = 2
    """No deadline."""
