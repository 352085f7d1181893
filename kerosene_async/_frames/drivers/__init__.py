"""What begins each frame, and gives the jobs the time between two. An engine has one driver."""

from ._page import PageDriver
from ._plain import Driver, PacedDriver, SteppedDriver, TickDriver
from ._vsync import VsyncDriver

__all__ = ["Driver", "PacedDriver", "PageDriver", "SteppedDriver", "TickDriver", "VsyncDriver"]
