"""A second torch device whose tensors are really on the CPU.

Like a GPU, it refuses operations that mix devices. It also lists, in `waits`, every operation for
which the CPU would have to wait for a real GPU. It changes torch permanently, so it must run in a
process of its own. pretend_gpu.py adds the parts of CUDA.
"""

import threading
import weakref

import torch
from torch.utils import backend_registration
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

aten = torch.ops.aten
waits = []
tensors_by_address = weakref.WeakValueDictionary()  # Those whose `data_ptr` has been called.


class PretendBackend(backend_registration._DummyBackendModule):
    def get_amp_supported_dtype(self):
        return [torch.bfloat16, torch.float16]


backend_registration._setup_privateuseone_for_python_backend("pretend", PretendBackend())
DEVICE = torch.device("pretend:0")
CPU = torch.device("cpu")

# The positions of the arguments that CUDA, too, accepts from the CPU.
CPU_ARGUMENTS = {
    aten._ctc_loss: (2, 3),
    aten._ctc_loss_backward: (3, 4),
    aten._pack_padded_sequence: (1,),
}
# These need a tensor's values on the CPU.
WAITING_OPERATIONS = {
    aten._local_scalar_dense,
    aten.nonzero,
    aten.masked_select,
    aten.equal,
    aten.bincount,
}


class PretendTensor(torch.Tensor):
    """A tensor on the pretend device. Its values are in `cpu_tensor`."""

    __torch_function__ = torch._C._disabled_torch_function_impl

    def __new__(cls, cpu_tensor):
        layout = (cpu_tensor.shape, cpu_tensor.stride(), cpu_tensor.storage_offset())
        tensor = torch.Tensor._make_wrapper_subclass(
            cls, *layout, dtype=cpu_tensor.dtype, device=DEVICE
        )
        tensor.cpu_tensor = cpu_tensor
        return tensor

    def tolist(self):
        return self.cpu().tolist()

    def __deepcopy__(self, memo):
        copy = self.detach().clone().requires_grad_(self.requires_grad)
        for name, value in vars(self).items():
            vars(copy).setdefault(name, value)
        return memo.setdefault(id(self), copy)

    def data_ptr(self):
        tensors_by_address[self.cpu_tensor.data_ptr()] = self
        return self.cpu_tensor.data_ptr()

    @classmethod
    def __torch_dispatch__(cls, function, types, args=(), kwargs=None):
        return dispatch(function, args, kwargs or {})


class InterceptFactories(TorchDispatchMode):
    """Catches operations such as `torch.zeros(device=DEVICE)`, which take no pretend tensor."""

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        return dispatch(function, args, kwargs or {})


def is_on_device(tensor):
    return isinstance(tensor, PretendTensor)


def dispatch(function, args, kwargs):
    """Run a torch operation on the CPU, with the checks and the waits that it has on a GPU."""
    operation = function.overloadpacket
    tensors = list_device_arguments(operation, args, kwargs)
    reads_from_device = any(map(is_on_device, tensors))
    target_device = kwargs.get("device")
    if operation is aten.copy_:
        result_is_on_device = is_on_device(args[0])
    elif target_device is not None:
        result_is_on_device = target_device.type == DEVICE.type
    else:
        result_is_on_device = reads_from_device
    if not reads_from_device and not result_is_on_device:
        return function(*args, **kwargs)

    if operation in (aten.copy_, aten._to_copy):
        must_wait = does_copy_wait(operation, args, kwargs, result_is_on_device)
    else:
        # A GPU accepts a CPU tensor only if it is a scalar.
        reads_from_cpu = any(tensor.ndim > 0 and not is_on_device(tensor) for tensor in tensors)
        if reads_from_device and reads_from_cpu:
            raise RuntimeError(f"{function} got tensors on two devices")
        has_mask = any(tensor.dtype == torch.bool for tensor in tensors[1:])
        must_wait = operation in WAITING_OPERATIONS or (operation is aten.index and has_mask)
    if must_wait:
        waits.append(str(function))

    cpu_args, cpu_kwargs = tree_map_only(
        PretendTensor, lambda tensor: tensor.cpu_tensor, (args, kwargs)
    )
    if target_device is not None:
        cpu_kwargs["device"] = CPU
    result = function(*cpu_args, **cpu_kwargs)
    return put_result_on_device(function, args, kwargs, result) if result_is_on_device else result


def list_device_arguments(operation, args, kwargs):
    """Return the tensors among the arguments that must all be on one device."""
    exempt_positions = CPU_ARGUMENTS.get(operation, ())
    args = [value for position, value in enumerate(args) if position not in exempt_positions]
    return [leaf for leaf in tree_leaves((args, kwargs)) if isinstance(leaf, torch.Tensor)]


def does_copy_wait(operation, args, kwargs, result_is_on_device):
    """A copy between the devices waits, unless it is a non-blocking copy from the CPU."""
    source = args[1] if operation is aten.copy_ else args[0]
    if is_on_device(source) == result_is_on_device:
        return False
    is_non_blocking = kwargs.get("non_blocking") or args[2:] == (True,)
    return is_on_device(source) or not is_non_blocking


def put_result_on_device(function, args, kwargs, cpu_result):
    """Wrap the result of `function`. An in-place operation returns the tensor that it changed."""
    result = tree_map_only(torch.Tensor, PretendTensor, cpu_result)
    if function.overloadpacket is aten._pack_padded_sequence:
        data, batch_sizes = result
        return data, batch_sizes.cpu_tensor
    if result is None or function.is_view:
        return result
    for argument in function._schema.arguments:
        is_written = argument.alias_info is not None and argument.alias_info.is_write
        if is_written and function._schema.returns[0].alias_info:
            return kwargs.get(argument.name, args[0])
    return result


def build_on_cpu_first(factory):
    """Wrap a factory that copies from Python's memory, which a dispatch mode cannot intercept."""

    def build(data, *args, device=None, **kwargs):
        tensor = factory(data, *args, **kwargs)
        return tensor if device is None else tensor.to(device)

    return build


def run_gru_on_cpu(gru):
    """Wrap torch's GRU to act as cuDNN's. torch would look for a fused cell for this device."""

    def run(data, batch_sizes, state, weights, *options):
        assert {tensor.device for tensor in (data, state, *weights)} == {DEVICE}
        data, state, *weights = map(ToOtherDevice.apply, (data, state, *weights))
        return tuple(map(ToOtherDevice.apply, gru(data, batch_sizes, state, weights, *options)))

    return run


class ToOtherDevice(torch.autograd.Function):
    """Copies between the CPU and the pretend device, in either direction, and counts no wait."""

    @staticmethod
    def forward(context, tensor):
        if is_on_device(tensor):
            return tensor.cpu_tensor.clone()
        return PretendTensor(tensor.clone())

    backward = forward


def intercept_factories_in_thread(run_thread):
    """Wrap `Thread.run`, because a dispatch mode applies only to the thread that entered it."""

    def run(thread):
        with InterceptFactories():
            run_thread(thread)

    return run


def install():
    """Make the pretend device usable in this process, and check that it refuses mixed devices."""
    threading.Thread.run = intercept_factories_in_thread(threading.Thread.run)
    torch.tensor = build_on_cpu_first(torch.tensor)
    torch.as_tensor = build_on_cpu_first(torch.as_tensor)
    torch._VF.gru = run_gru_on_cpu(torch._VF.gru)
    InterceptFactories().__enter__()
    try:
        torch.ones(2, device=DEVICE) + torch.ones(2)
    except RuntimeError:
        return
    raise SystemExit("Mixed devices went unnoticed.")
