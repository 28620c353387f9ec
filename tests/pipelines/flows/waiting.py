"""Waiting for other processes. The limit only ends a test that would hang."""

import time
from contextlib import suppress

import psutil

SECONDS_TO_GIVE_UP = 900


def wait_for(condition, seconds_between=0.2):
    """The first true value of `condition()`."""
    deadline = time.monotonic() + SECONDS_TO_GIVE_UP
    while not (value := condition()):
        assert time.monotonic() < deadline, "It never happened."
        time.sleep(seconds_between)
    return value


def all_ended(processes):
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            if process.is_running() and process.status() != psutil.STATUS_ZOMBIE:
                return False
    return True
