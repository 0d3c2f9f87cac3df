"""A stand-in for a GPU, so that device code is tested on every machine. It shows mistakes, and says nothing of speed.

    with StandIn(float64=False) as gpu:
        layer.to(gpu.device)(rows.to(gpu.device))
    assert gpu.syncs <= 4

Its tensors hold real numbers and report the "meta" device. A backend of its own could never be unregistered, and would
displace CUDA as torch's accelerator for every later test.
"""

from contextlib import ExitStack
from unittest import mock

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

aten = torch.ops.aten
DEVICE = torch.device("meta")
# CUDA takes these with some of their arguments on the host.
_MAY_MIX = {aten.copy_, aten.index, aten.index_put_, aten.index_put}
# The host waits for these, since it needs a value, or the shape of the result.
_WAITS = {aten._local_scalar_dense, aten.equal, aten.nonzero, aten.masked_select, aten._linalg_check_errors}
_PRODUCTS = {aten.mm, aten.bmm, aten.addmm, aten.addmm_, aten.baddbmm, aten.baddbmm_}


class OnDevice(torch.Tensor):
    """A tensor on the stand-in, whose numbers are in the CPU tensor ``held``."""

    is_meta = False
    __torch_function__ = torch._C._disabled_torch_function_impl

    @staticmethod
    def __new__(cls, held):
        tensor = torch.Tensor._make_wrapper_subclass(
            cls, held.shape, held.stride(), held.storage_offset(), dtype=held.dtype, device=DEVICE
        )
        tensor.held = held
        return tensor

    @classmethod
    def __torch_dispatch__(cls, func, types, args=(), kwargs=None):
        raise RuntimeError("This tensor is used outside its `with StandIn()` block, or on another thread.")

    def __repr__(self):
        return f"OnDevice({self.held})"

    def numpy(self, *, force=False):
        raise TypeError("can't convert a device tensor to numpy. Use Tensor.cpu() to copy it to host memory first.")

    def tolist(self):
        return self.cpu().tolist()


class StandIn(ExitStack):
    """While this is entered, ``device`` refuses to mix with the host, and obeys torch's TF32 switch, as CUDA does.

    With ``float64=False`` it refuses that type, as Apple's GPUs do.

    Attributes
    ----------
    bytes_in, bytes_out : int
        Copied to the device, and back to the host.
    syncs : int
        How often the host would have waited for the device.
    multiply_adds : dict
        Of matrix products, by dtype.
    longest_sum : int
        The most float32 terms in one entry of a product or a sum, which a GPU may add one after another.
    operations : list of str
        All that ran on the device.
    """

    device = DEVICE

    def __init__(self, float64=True):
        super().__init__()
        self.float64 = float64
        self.reset()

    def reset(self):
        self.bytes_in = self.bytes_out = self.syncs = self.longest_sum = 0
        self.multiply_adds = {torch.float32: 0, torch.float64: 0}
        self.operations = []

    def __enter__(self):
        autocast = torch.is_autocast_enabled  # It raises for "meta".
        self.enter_context(mock.patch("torch.is_autocast_enabled", lambda *on: on != ("meta",) and autocast(*on)))
        self.enter_context(_Constructors())
        self.enter_context(_Operations(self))
        return self

    def run(self, func, args, kwargs):
        tensors = [leaf for leaf in tree_leaves((args, kwargs)) if isinstance(leaf, torch.Tensor)]
        from_device = any(isinstance(tensor, OnDevice) for tensor in tensors)
        to_device = from_device if kwargs.get("device") is None else _is_stand_in(kwargs["device"])
        if not (from_device or to_device):
            return func(*args, **kwargs)
        kind = func.overloadpacket
        if kind is aten._to_copy:
            self._count_copy(args[0], to_device)
        elif kind is aten.copy_:
            self._count_copy(args[1], isinstance(args[0], OnDevice))
        elif kind not in _MAY_MIX and any(tensor.ndim and not isinstance(tensor, OnDevice) for tensor in tensors):
            raise RuntimeError(f"Expected all tensors to be on the same device, but {func} also got one on the CPU.")
        masked = kind is aten.index and any(index is not None and index.dtype == torch.bool for index in args[1])
        self.syncs += kind in _WAITS or masked
        self.operations.append(kind.__name__)

        held, options = tree_map_only(OnDevice, lambda tensor: tensor.held, (list(args), kwargs))
        if options.get("device") is not None:
            options["device"] = torch.device("cpu")
        if kind in _PRODUCTS:
            held[-2:] = self._factors(*held[-2:])
        result = func(*held, **options)
        if kind in _PRODUCTS | {aten.mv, aten.sum} and result.dtype == torch.float32 and result.numel():
            terms = held[0].numel() // result.numel() if kind is aten.sum else held[-2].shape[-1]
            self.longest_sum = max(self.longest_sum, terms)
        given = {id(getattr(tensor, "held", tensor)): tensor for tensor in tensors} if func._schema.is_mutable else {}

        def placed(tensor):
            return given[id(tensor)] if id(tensor) in given else self._wrap(tensor) if to_device else tensor

        return tree_map_only(torch.Tensor, placed, result)

    def _wrap(self, tensor):
        if tensor.dtype == torch.float64 and not self.float64:
            raise TypeError("Cannot convert a tensor to float64, as this device doesn't support float64.")
        return OnDevice(tensor)

    def _count_copy(self, source, to_device):
        if to_device and not isinstance(source, OnDevice):
            self.bytes_in += source.nbytes
        elif not to_device and source.numel():
            self.bytes_out += source.nbytes
            self.syncs += 1

    def _factors(self, left, right):
        self.multiply_adds[left.dtype] = self.multiply_adds.get(left.dtype, 0) + left.numel() * right.shape[-1]
        if left.dtype == torch.float32 and torch.backends.cuda.matmul.fp32_precision == "tf32":
            return _as_tf32(left), _as_tf32(right)
        return left, right


class _Operations(TorchDispatchMode):
    def __init__(self, stand_in):
        super().__init__()
        self.stand_in = stand_in

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        return self.stand_in.run(func, args, kwargs or {})


class _Constructors(TorchFunctionMode):
    """Builds tensors from data on the host and then moves them, since torch drops the data that is bound for "meta"."""

    def __torch_function__(self, func, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        if func is torch.Tensor.new_tensor and isinstance(args[0], OnDevice):
            func, args, kwargs = torch.tensor, args[1:], {"dtype": args[0].dtype, "device": DEVICE} | kwargs
        builds = func in (torch.tensor, torch.as_tensor, torch.asarray) and not isinstance(args[0], torch.Tensor)
        if builds and _is_stand_in(kwargs.get("device")):
            built = func(*args, **kwargs | {"device": "cpu"})
            return built.detach().to(DEVICE).requires_grad_(built.requires_grad)
        return func(*args, **kwargs)


def _is_stand_in(device):
    return device is not None and torch.device(device).type == DEVICE.type


def _as_tf32(tensor):
    """Round to 10 bits of fraction."""
    return ((tensor.contiguous().view(torch.int32) + 0x1000) & ~0x1FFF).view(torch.float32)
