"""Tuning the process: torch's threads stop spinning while other programs need the cores."""

import os
import threading
import time
from pathlib import Path

import pytest

from speech.cli import process
from speech.jit import find_gomp_parallel


class FakeSchedstatFile:
    """Describes a thread that waits for a core all the time, or never."""

    is_crowded = True

    def read_text(self):
        waiting_ns = time.monotonic_ns() if self.is_crowded else 0
        return f"0 {waiting_ns} 0"


def list_threads():
    return set(Path("/proc/self/task").iterdir())


def wait_until(condition):
    for _ in range(3000):
        if condition():
            return
        time.sleep(0.01)
    pytest.fail("the team did not come or go")


@pytest.mark.skipif(find_gomp_parallel() is None, reason="needs Linux and GNU OpenMP")
def test_an_idle_team_is_held_only_while_the_cores_are_crowded(monkeypatch):
    monkeypatch.setattr(process, "_MEASUREMENT_SECONDS", 0.01)
    schedstat_file = FakeSchedstatFile()
    stop = threading.Event()
    threads_before = list_threads()
    threading.Thread(
        target=process._stop_spinning_when_overloaded, args=(schedstat_file, stop), daemon=True
    ).start()

    # The new threads are the watcher, and a team with more threads than there are cores.
    core_count = len(os.sched_getaffinity(0))
    wait_until(lambda: len(list_threads() - threads_before) > 1 + core_count)
    schedstat_file.is_crowded = False
    wait_until(lambda: len(list_threads() - threads_before) == 1)
    stop.set()
