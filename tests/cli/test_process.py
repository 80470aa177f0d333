import os
import threading
import time
from pathlib import Path

import pytest

from speech import jit as threads
from speech.cli import process


@pytest.mark.skipif(threads.openmp_parallel() is None, reason="needs Linux and GNU OpenMP")
def test_an_idle_team_is_held_only_while_the_cores_are_crowded(monkeypatch):
    class Record:
        crowded = True

        def read_text(self):
            return f"0 {time.monotonic_ns() if self.crowded else 0} 0"

    def wait_until(condition):
        for _ in range(3000):
            if condition(len(set(Path("/proc/self/task").iterdir()) - before)):
                return
            time.sleep(0.01)
        pytest.fail("the team did not come or go")

    monkeypatch.setattr(process, "_LOOK_EVERY", 0.01)
    record, done, before = Record(), threading.Event(), set(Path("/proc/self/task").iterdir())
    threading.Thread(target=process._watch, args=(record, done), daemon=True).start()
    wait_until(lambda new: new > 1 + len(os.sched_getaffinity(0)))
    record.crowded = False
    wait_until(lambda new: new == 1)
    done.set()
