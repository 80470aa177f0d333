"""Make two threads overlap inside a torch module, to test what they share."""

import threading
from concurrent.futures import ThreadPoolExecutor

# If a lock keeps the second thread out of the module, the first goes on alone after this time.
_MAX_WAIT_SECONDS = 0.5


def run_overlapping(module, first_call, second_call):
    """Make both calls in threads, and return their results. Each must call `module` once.

    The second call starts when the first has reached `module`. The first stays there until the
    second arrives too, and the second stays there until the first has returned.
    """
    first_arrived = threading.Event()
    second_arrived = threading.Event()
    first_returned = threading.Event()

    def wait_for_other_thread(*_):
        if not first_arrived.is_set():
            first_arrived.set()
            second_arrived.wait(_MAX_WAIT_SECONDS)
        else:
            second_arrived.set()
            first_returned.wait()

    hook = module.register_forward_pre_hook(wait_for_other_thread, prepend=True)
    with hook, ThreadPoolExecutor(2) as pool:
        first = pool.submit(first_call)
        first.add_done_callback(lambda _: first_returned.set())
        assert first_arrived.wait(timeout=120), first.exception()
        second = pool.submit(second_call)
        return first.result(), second.result()
