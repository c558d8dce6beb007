import time

import pytest


def wait_until(condition, description, timeout=30):
    """Poll until `condition()` is true and return its value, or fail with the description."""
    __tracebackhide__ = True
    deadline = time.monotonic() + timeout
    pause = 0.005
    while not (value := condition()):
        if time.monotonic() > deadline:
            pytest.fail(f"Waited {timeout} s for {description}.")
        time.sleep(pause)
        pause = min(pause * 1.5, 0.1)
    return value
