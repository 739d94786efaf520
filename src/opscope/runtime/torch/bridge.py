"""Converting torch tensors to and from numpy through DLPack, without copies.

torch is never imported here. It is used only if the caller has imported it.
"""

from __future__ import annotations

import sys
from typing import Any

import numpy as np

from opscope.base.errors import OpscopeError
from opscope.graph.dtypes import BITS, dtype_of, is_native, numpy_dtype
from opscope.runtime.data import Data


def is_tensor(data: object) -> bool:
    """Whether it is a torch tensor."""
    return "torch" in sys.modules and isinstance(data, sys.modules["torch"].Tensor)


def first_device(data: Any) -> Any:
    """The device of a tensor, or of those in nested lists. None if there is no tensor.

    Of several devices it is the first that is not the CPU, if there is one.
    """
    if isinstance(data, list | tuple):
        cpu = None
        for item in data:
            device = first_device(item)
            if device is None:
                continue
            if device.type != "cpu":
                return device
            if cpu is None:
                cpu = device
        return cpu
    if is_tensor(data):
        return data.device
    return None


def dtype_name(tensor: Any) -> str:
    """A tensor's element type as numpy names it: `float32`."""
    return str(tensor.dtype).removeprefix("torch.")


def exportable(tensor: Any) -> Any:
    """The tensor in a form that DLPack takes. It shares the memory, unless that is not contiguous."""
    return tensor.detach().resolve_conj().resolve_neg().contiguous()


def to_numpy(data: Any) -> Data:
    """Convert a tensor, or those in nested lists, to numpy. Anything else is returned as it is."""
    if isinstance(data, list | tuple) and first_device(data) is not None:
        return [to_numpy(item) for item in data]
    if not is_tensor(data):
        return data
    torch = sys.modules["torch"]
    dtype = dtype_name(data)
    if BITS.get(dtype, 0) < 8 or data.layout != torch.strided or data.is_meta:
        raise OpscopeError(f"a torch tensor of {dtype}, {data.layout}, on {data.device} cannot be an input")
    tensor = exportable(data).cpu()
    if is_native(dtype):
        return np.from_dlpack(tensor)
    # numpy's DLPack knows none of ml_dtypes' types, so they cross as integers of the same width.
    integers = tensor.view(getattr(torch, f"int{BITS[dtype]}"))
    return np.from_dlpack(integers).view(numpy_dtype(dtype))


def view_as_numpy(tensor: Any) -> Data:
    """A tensor as an array with the same strides, so that a transposed or expanded one is not copied."""
    tensor = tensor.detach().resolve_conj().resolve_neg().cpu()
    if is_native(dtype_name(tensor)):
        return tensor.numpy()
    return to_numpy(tensor)


def from_numpy(data: Data, device: Any) -> Any:
    """Convert an array, or those in nested lists, to tensors on a device.

    What torch has no type for (strings, 4-bit numbers, maps) is returned as it is.
    """
    if isinstance(data, list):
        return [from_numpy(item, device) for item in data]
    if not isinstance(data, np.ndarray):
        return data
    torch = sys.modules["torch"]
    dtype = dtype_of(data)
    if BITS.get(dtype, 0) < 8 or not hasattr(torch, dtype):
        return data
    array = np.require(data, requirements=["C", "W"])  # contiguous and writable
    if not is_native(dtype):
        array = array.view(f"int{BITS[dtype]}")
    return torch.from_dlpack(array).view(getattr(torch, dtype)).to(device)
