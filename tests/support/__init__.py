"""Real servers and real processes for the tests."""

from tests.support.waiting import wait_until

__all__ = ["wait_until"]
