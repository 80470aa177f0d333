"""A second device that is really the CPU. It refuses mixed devices, and counts waits for it.

It changes torch for good, so it runs in a process of its own. pretend_gpu.py makes it a GPU.
"""

import threading
import weakref

import torch
from torch.utils import backend_registration
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

aten = torch.ops.aten
waits = []
addressed = weakref.WeakValueDictionary()  # The living tensors whose addresses were asked for.


class Module(backend_registration._DummyBackendModule):
    def get_amp_supported_dtype(self):
        return [torch.bfloat16, torch.float16]


backend_registration._setup_privateuseone_for_python_backend("pretend", Module())
DEVICE, CPU = torch.device("pretend:0"), torch.device("cpu")
# CUDA takes these arguments from the host too.
HOST_ARGUMENTS = {
    aten._ctc_loss: (2, 3),
    aten._ctc_loss_backward: (3, 4),
    aten._pack_padded_sequence: (1,),
}
READS_BACK = {aten._local_scalar_dense, aten.nonzero, aten.masked_select, aten.equal, aten.bincount}


class Pretend(torch.Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl

    def __new__(cls, real):
        layout = real.shape, real.stride(), real.storage_offset()
        tensor = torch.Tensor._make_wrapper_subclass(cls, *layout, dtype=real.dtype, device=DEVICE)
        tensor.real_tensor = real
        return tensor

    def tolist(self):
        return self.cpu().tolist()

    def __deepcopy__(self, memo):
        copy = self.detach().clone().requires_grad_(self.requires_grad)
        vars(copy).update(vars(self) | vars(copy))
        return memo.setdefault(id(self), copy)

    def data_ptr(self):
        addressed[self.real_tensor.data_ptr()] = self
        return self.real_tensor.data_ptr()

    @classmethod
    def __torch_dispatch__(cls, function, types, args=(), kwargs=None):
        return dispatch(function, args, kwargs or {})


class Factories(TorchDispatchMode):
    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        return dispatch(function, args, kwargs or {})


def dispatch(function, args, kwargs):
    operation, target = function.overloadpacket, kwargs.get("device")
    own = [a for i, a in enumerate(args) if i not in HOST_ARGUMENTS.get(operation, ())]
    tensors = [leaf for leaf in tree_leaves((own, kwargs)) if isinstance(leaf, torch.Tensor)]
    here = [tensor for tensor in tensors if isinstance(tensor, Pretend)]
    stays = bool(here) if target is None else target.type == DEVICE.type
    if not (here or stays):
        return function(*args, **kwargs)
    if operation in (aten.copy_, aten._to_copy):
        source, stays = (
            (args[1], isinstance(args[0], Pretend)) if operation is aten.copy_ else (args[0], stays)
        )
        blocking = not (kwargs.get("non_blocking") or args[2:] == (True,))
        if isinstance(source, Pretend) != stays and (blocking or not stays):
            waits.append(str(function))
    elif any(tensor.ndim and not isinstance(tensor, Pretend) for tensor in tensors) and here:
        raise RuntimeError(f"{function} got tensors on two devices")
    by_mask = operation is aten.index and any(t.dtype == torch.bool for t in tensors[1:])
    if operation in READS_BACK or by_mask:
        waits.append(str(function))

    plain_args, plain_kwargs = tree_map_only(Pretend, lambda t: t.real_tensor, (args, kwargs))
    result = function(*plain_args, **plain_kwargs | ({"device": CPU} if target else {}))
    if not stays:
        return result
    result = tree_map_only(torch.Tensor, Pretend, result)
    if operation is aten._pack_padded_sequence:
        return result[0], result[1].real_tensor
    if result is None or function.is_view:
        return result
    written = [a for a in function._schema.arguments if a.alias_info and a.alias_info.is_write]
    returns_it = written and function._schema.returns[0].alias_info
    return (kwargs.get(written[0].name, args[0])) if returns_it else result


def from_data(factory):
    """These copy from Python's memory, beneath the reach of a dispatch mode."""

    def build(data, *args, device=None, **kwargs):
        tensor = factory(data, *args, **kwargs)
        return tensor if device is None else tensor.to(device)

    return build


def like_cudnn(gru):
    """torch would look for a fused cell of this device's own."""

    def run(data, batch_sizes, state, weights, *options):
        assert {tensor.device for tensor in (data, state, *weights)} == {DEVICE}
        data, state, *weights = (Across.apply(tensor) for tensor in (data, state, *weights))
        return tuple(map(Across.apply, gru(data, batch_sizes, state, weights, *options)))

    return run


class Across(torch.autograd.Function):
    @staticmethod
    def forward(context, tensor):
        return (
            tensor.real_tensor.clone() if isinstance(tensor, Pretend) else Pretend(tensor.clone())
        )

    backward = forward


def in_every_thread(run):
    def run_with_factories(thread):
        with Factories():
            run(thread)

    return run_with_factories


def install():
    threading.Thread.run = in_every_thread(threading.Thread.run)
    torch.tensor, torch.as_tensor = from_data(torch.tensor), from_data(torch.as_tensor)
    torch._VF.gru = like_cudnn(torch._VF.gru)
    Factories().__enter__()
    try:
        torch.ones(2, device=DEVICE) + torch.ones(2)
    except RuntimeError:
        return
    raise SystemExit("Mixed devices went unnoticed.")
