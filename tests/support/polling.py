"""Waiting for a condition in another process."""

import inspect
import time


def wait_until(predicate, description=None, timeout=120):
    """Poll `predicate` for `timeout` seconds, and return its first truthy result.

    The failure message quotes `description`, which defaults to the source of `predicate`.
    """
    deadline = time.monotonic() + timeout
    while not (result := predicate()):
        if time.monotonic() > deadline:
            description = description or inspect.getsource(predicate).strip()
            raise AssertionError(f"timed out after {timeout} s waiting for {description}")
        time.sleep(0.2)
    return result
