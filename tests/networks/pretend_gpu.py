"""The pretend device as a GPU, with stand-ins for what CUDA supplies and for nothing else.

Kernels run under Triton's interpreter, where each address must lie in a tensor that they were
given. As a program, it takes a JSON list of commands, and prints each one's log and steps' waits.
"""

import ctypes
import io
import json
import os
import sys
import threading
from contextlib import contextmanager, redirect_stderr
from types import SimpleNamespace

import numpy as np
import pretend_device
import torch
import triton
from pretend_device import DEVICE, addressed, waits
from torch.utils._python_dispatch import TorchDispatchMode
from triton.runtime import interpreter

from speech import devices
from speech.networks.kernels import backends, gpu
from speech.networks.kernels import benchmark as trial
from speech.networks.kernels import selftest as proof


class ThreadState(threading.local):
    device = capture = None


AUTOCAST = torch.library.Library("_", "IMPL", "AutocastPrivateUse1")
state, loaded, extents = ThreadState(), set(), []


@contextmanager
def current_device(device):
    before, state.device = state.device, device
    try:
        yield
    finally:
        state.device = before


class Graph(list):
    def replay(self):
        for work in self:
            work()


class Capture(TorchDispatchMode):
    """Work is recorded with its arguments, and not done."""

    def __init__(self, graph, stream, capture_error_mode):
        super().__init__()
        self.graph = graph

    def __enter__(self):
        state.capture = self.graph
        return super().__enter__()

    def __exit__(self, *error):
        state.capture = None
        return super().__exit__(*error)

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        if function.is_view:
            return function(*args, **kwargs or {})
        assert function._schema.is_mutable, f"{function} cannot be captured"
        self.graph.append(lambda: function(*args, **kwargs or {}))
        return args[0]


def like_a_launch(interpret):
    def launch(kernel, step, *buffers, **options):
        assert state.device == DEVICE, "Triton launches on the current device"
        tensors = [buffer.real_tensor for buffer in buffers]

        def run():
            if os.environ.get("KERNEL_KILLS"):
                ctypes.string_at(0)
            named = [addressed[entry] for entry in tensors[0].tolist() if entry in addressed]
            given = [*tensors, *(tensor.real_tensor for tensor in named)]
            assert all(tensor.is_contiguous() for tensor in given)
            extents[:] = [(t.data_ptr(), t.data_ptr() + t.nbytes) for t in given]
            with torch.utils._python_dispatch._disable_current_modes():
                interpret(kernel, step, *tensors, **options)

        binary = kernel, repr(options)
        if state.capture is None:
            loaded.add(binary)
            return run()
        assert binary in loaded, "A kernel must be warmed up before it is captured"
        state.capture.append(run)

    return launch


def within_bounds(access, mask_at):
    def checked(*arguments):
        pointers, mask = arguments[0], arguments[mask_at].data.astype(bool)
        used = pointers.data[np.broadcast_to(mask, pointers.data.shape)]
        if used.size:
            low, high = used.min(), used.max() + pointers.get_element_ty().primitive_bitwidth // 8
            inside = any(start <= low and high <= end for start, end in extents)
            assert inside, f"Addresses {low:#x} to {high:#x} lie in no tensor that was passed in"
        return access(*arguments)

    return checked


def once_a_module(patch_language):
    """The interpreter patches Triton's language at every call, which takes most of its time."""
    done = set()

    def patch(function):
        if function.__module__ not in done:
            done.add(function.__module__)
            patch_language(function)
        return SimpleNamespace(restore=lambda: None)

    return patch


def install():
    pretend_device.install()
    AUTOCAST.fallback(torch.library.fallthrough_kernel)  # Only the recurrence reads its precision.
    stand_ins = {
        "CUDAGraph": Graph,
        "graph": Capture,
        "Stream": object,
        "device": current_device,
        "default_generators": [torch.Generator()],
        "init": lambda: None,
        "set_device": lambda _: None,
        "current_stream": lambda _: 0,
        "device_count": lambda: 1,
        "get_device_name": lambda _: "pretend card",
        "get_device_capability": lambda _: (8, 0),
    }
    vars(torch.cuda).update(stand_ins)
    torch.Tensor.pin_memory = torch.Tensor.clone
    torch.nn.DataParallel.scatter = lambda _, inputs, kwargs, cards: (
        [[tensor.to(DEVICE, non_blocking=True) for tensor in inputs]],
        [kwargs],
    )
    triton.runtime.driver.set_active(SimpleNamespace(get_current_target=lambda: "sm_80"))
    builder, kernel = interpreter.interpreter_builder, interpreter.InterpretedFunction
    builder.create_masked_load = within_bounds(builder.create_masked_load, 1)
    builder.create_masked_store = within_bounds(builder.create_masked_store, 2)
    kernel.run = like_a_launch(kernel.run)
    interpreter._patch_lang = once_a_module(interpreter._patch_lang)
    gpu.CHUNK, trial._LENGTHS, trial._TIMED_LENGTHS = 2, [3, 1], [1]  # The interpreter is slow.
    devices.CUDA_DEVICE_TYPE, devices.choose_device = DEVICE.type, lambda name="auto": DEVICE
    proof._PROGRAM = f"import pretend_gpu; pretend_gpu.install(); {proof._PROGRAM}"


def main():
    install()
    from speech import Callback, register_callback
    from speech.cli import main as speech

    steps, logs = [], []

    @register_callback
    class CountWaits(Callback):
        def before_step(self, feed_dict):
            waits.clear()

        def after_step(self, output_dict):
            assert output_dict["outputs"]["logits"].device == DEVICE
            steps.append(list(waits))

    for command in json.loads(sys.argv[1]):
        # Each command begins as a new process would.
        backends._is_proven.cache_clear()
        backends._reported.clear()
        with redirect_stderr(io.StringIO()) as log:
            status = speech(command)
        assert status == 0, (command, log.getvalue())
        logs.append(log.getvalue())
    print(json.dumps({"steps": steps, "logs": logs}))


if __name__ == "__main__":
    main()
