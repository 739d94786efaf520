"""torch tensors to and from numpy through DLPack, without copies. torch is only used if the caller has it."""

from __future__ import annotations

import sys
from typing import Any

import numpy as np

from opscope.base.errors import OpscopeError
from opscope.graph.dtypes import BITS, dtype_of, is_native, numpy_dtype
from opscope.runtime.data import Data


def is_tensor(held: object) -> bool:
    return "torch" in sys.modules and isinstance(held, sys.modules["torch"].Tensor)


def first_device(held: Any) -> Any:
    """The device of the first tensor that is not on the CPU, else the CPU; None if there is no tensor."""
    if isinstance(held, list | tuple):
        devices = [device for item in held if (device := first_device(item)) is not None]
        return next((device for device in devices if device.type != "cpu"), devices[0] if devices else None)
    return held.device if is_tensor(held) else None


def dtype_name(tensor: Any) -> str:
    return str(tensor.dtype).removeprefix("torch.")


def exportable(tensor: Any) -> Any:
    """The same memory, unless the tensor is not contiguous."""
    return tensor.detach().resolve_conj().resolve_neg().contiguous()


def to_numpy(held: Any) -> Data:
    if isinstance(held, list | tuple) and first_device(held) is not None:
        return [to_numpy(item) for item in held]
    if not is_tensor(held):
        return held
    torch, dtype = sys.modules["torch"], dtype_name(held)
    if BITS.get(dtype, 0) < 8 or held.layout != torch.strided or held.is_meta:
        raise OpscopeError(f"a torch tensor of {dtype}, {held.layout}, on {held.device} cannot be an input")
    tensor = exportable(held).cpu()
    if is_native(dtype):
        return np.from_dlpack(tensor)
    # numpy's DLPack knows none of these types, so they cross as integers of the same width.
    return np.from_dlpack(tensor.view(getattr(torch, f"int{BITS[dtype]}"))).view(numpy_dtype(dtype))


def from_numpy(held: Data, device: Any) -> Any:
    """What torch has no type for (strings, 4-bit numbers, maps) stays as it is."""
    if isinstance(held, list):
        return [from_numpy(item, device) for item in held]
    if not isinstance(held, np.ndarray):
        return held
    torch, dtype = sys.modules["torch"], dtype_of(held)
    if BITS.get(dtype, 0) < 8 or not hasattr(torch, dtype):
        return held
    array = np.require(held, requirements=["C", "W"])
    carrier = array if is_native(dtype) else array.view(f"int{BITS[dtype]}")
    return torch.from_dlpack(carrier).view(getattr(torch, dtype)).to(device)
