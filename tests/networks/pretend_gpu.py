"""Make the device of pretend_device.py act as a GPU, by replacing only what CUDA would supply.

The Triton kernels run in Triton's interpreter. Every address that they use must lie inside a
tensor that they were given. With KERNEL_CRASHES set, any launch is a segmentation fault.

As a program, this takes a JSON list of `speech` commands and runs them on the pretend GPU. It
prints, as JSON, each command's log and the waits for the GPU in each training step.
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
from pretend_device import DEVICE, tensors_by_address, waits
from torch.utils._python_dispatch import TorchDispatchMode
from triton.runtime import interpreter

from speech import devices
from speech.networks.kernels import backends, gpu, selftest


class CudaThreadState(threading.local):
    """What CUDA keeps for each thread."""

    current_device = None
    capturing_graph = None


AUTOCAST_LIBRARY = torch.library.Library("_", "IMPL", "AutocastPrivateUse1")
thread_state = CudaThreadState()
compiled_kernels = set()
allowed_address_ranges = []  # (start, end) of each tensor of the running kernel.


@contextmanager
def use_device(device):
    """Replaces `torch.cuda.device`."""
    previous_device = thread_state.current_device
    thread_state.current_device = device
    try:
        yield
    finally:
        thread_state.current_device = previous_device


class Graph(list):
    """Replaces `torch.cuda.CUDAGraph`. It is a list of functions to call."""

    def replay(self):
        for operation in self:
            operation()


class GraphCapture(TorchDispatchMode):
    """Replaces `torch.cuda.graph`. It records operations with their arguments, and runs none."""

    def __init__(self, graph, stream, capture_error_mode):
        super().__init__()
        self.graph = graph

    def __enter__(self):
        thread_state.capturing_graph = self.graph
        return super().__enter__()

    def __exit__(self, *exception):
        thread_state.capturing_graph = None
        return super().__exit__(*exception)

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        if function.is_view:
            return function(*args, **kwargs)
        assert function._schema.is_mutable, f"{function} cannot be captured"
        self.graph.append(lambda: function(*args, **kwargs))
        return args[0]


def add_launch_rules(interpret):
    """Wrap the interpreter's way to run a kernel, so that it keeps the rules of a real launch."""

    def launch(kernel, step, *buffers, **options):
        assert thread_state.current_device == DEVICE, "Triton launches on the current device"
        cpu_buffers = [buffer.cpu_tensor for buffer in buffers]

        def run():
            if os.environ.get("KERNEL_CRASHES"):
                ctypes.string_at(0)
            allow_addresses_of(cpu_buffers)
            with torch.utils._python_dispatch._disable_current_modes():
                interpret(kernel, step, *cpu_buffers, **options)

        variant = (kernel, repr(options))
        if thread_state.capturing_graph is None:
            compiled_kernels.add(variant)
            run()
        else:
            assert variant in compiled_kernels, "A kernel must be warmed up before it is captured"
            thread_state.capturing_graph.append(run)

    return launch


def allow_addresses_of(buffers):
    """Let the next kernel use `buffers`, and the tensors whose addresses the first one lists."""
    table = buffers[0].tolist()
    listed = [tensors_by_address[entry] for entry in table if entry in tensors_by_address]
    allowed_address_ranges.clear()
    for tensor in buffers + [tensor.cpu_tensor for tensor in listed]:
        assert tensor.is_contiguous()
        allowed_address_ranges.append((tensor.data_ptr(), tensor.data_ptr() + tensor.nbytes))


def add_bounds_check(access, mask_position):
    """Wrap the interpreter's load or store, whose argument at `mask_position` is the mask."""

    def checked_access(*arguments):
        pointers = arguments[0]
        mask = arguments[mask_position].data.astype(bool)
        addresses = pointers.data[np.broadcast_to(mask, pointers.data.shape)]
        if addresses.size:
            low = addresses.min()
            high = addresses.max() + pointers.get_element_ty().primitive_bitwidth // 8
            is_allowed = any(start <= low and high <= end for start, end in allowed_address_ranges)
            assert is_allowed, f"Addresses {low:#x} to {high:#x} lie in no tensor of the kernel"
        return access(*arguments)

    return checked_access


def patch_once_per_module(patch_language):
    """Speed up the interpreter, which spends most of its time patching Triton at every call."""
    patched_modules = set()

    def patch(function):
        if function.__module__ not in patched_modules:
            patched_modules.add(function.__module__)
            patch_language(function)
        return SimpleNamespace(restore=lambda: None)

    return patch


def scatter_to_one_gpu(data_parallel, inputs, kwargs, device_ids):
    """Replaces `nn.DataParallel.scatter`."""
    return [[tensor.to(DEVICE, non_blocking=True) for tensor in inputs]], [kwargs]


def install():
    """Turn the pretend device into this process's GPU. It cannot be undone."""
    pretend_device.install()
    replace_cuda()
    replace_triton_driver()
    devices.CUDA_DEVICE_TYPE = DEVICE.type
    devices.choose_device = lambda name="auto": DEVICE
    selftest._CHILD_PROGRAM = (
        f"import pretend_gpu; pretend_gpu.install(); {selftest._CHILD_PROGRAM}"
    )
    # The interpreter is slow, so it gets less work.
    gpu.STEPS_PER_GRAPH = 2
    selftest._TEST_LENGTHS = [3, 1]
    backends._BENCHMARK_LENGTHS = [1]


def replace_cuda():
    # Autocast then casts nothing on this device. Only the recurrence reads its precision.
    AUTOCAST_LIBRARY.fallback(torch.library.fallthrough_kernel)
    replacements = {
        "CUDAGraph": Graph,
        "graph": GraphCapture,
        "Stream": object,
        "device": use_device,
        "default_generators": [torch.Generator()],
        "init": lambda: None,
        "set_device": lambda _: None,
        "current_stream": lambda _: 0,
        "device_count": lambda: 1,
        "get_device_name": lambda _: "pretend GPU",
        "get_device_capability": lambda _: (8, 0),
    }
    vars(torch.cuda).update(replacements)
    torch.Tensor.pin_memory = torch.Tensor.clone
    torch.nn.DataParallel.scatter = scatter_to_one_gpu


def replace_triton_driver():
    triton.runtime.driver.set_active(SimpleNamespace(get_current_target=lambda: "sm_80"))
    builder = interpreter.interpreter_builder
    builder.create_masked_load = add_bounds_check(builder.create_masked_load, mask_position=1)
    builder.create_masked_store = add_bounds_check(builder.create_masked_store, mask_position=2)
    interpreter.InterpretedFunction.run = add_launch_rules(interpreter.InterpretedFunction.run)
    interpreter._patch_lang = patch_once_per_module(interpreter._patch_lang)


def main():
    install()
    # These must be imported after `install` has replaced `choose_device`.
    from speech import Callback, register_callback
    from speech.cli import main as run_speech_command

    waits_by_step = []
    logs = []

    @register_callback
    class CountWaits(Callback):
        def before_step(self, feed_dict):
            waits.clear()

        def after_step(self, output_dict):
            assert output_dict["outputs"]["logits"].device == DEVICE
            waits_by_step.append(list(waits))

    for command in json.loads(sys.argv[1]):
        # Each command begins as it would in a new process.
        backends._passes_self_test.cache_clear()
        backends._failure_was_logged.clear()
        with redirect_stderr(io.StringIO()) as log:
            status = run_speech_command(command)
        assert status == 0, (command, log.getvalue())
        logs.append(log.getvalue())
    print(json.dumps({"waits_by_step": waits_by_step, "logs": logs}))


if __name__ == "__main__":
    main()
