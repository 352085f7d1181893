"""Run modules on virtual time in a test, and fail the test if work failed unseen or leaked.

It works with any test runner. With pytest there is also the fixture `kerosene_engine`.
"""

from ._harness import engine

__all__ = ["engine"]
