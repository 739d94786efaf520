"""The child process of the TVM back end."""

from __future__ import annotations

import sys
from functools import lru_cache
from typing import Any

from opscope.runtime.worker import serve


@lru_cache(maxsize=4)
def _compile(model: bytes) -> Any:
    """Compile a serialized ONNX model into a Relax virtual machine."""
    import onnx
    import tvm
    from tvm.relax.frontend.onnx import from_onnx

    module = from_onnx(onnx.ModelProto.FromString(model))
    module = tvm.relax.transform.DecomposeOpsForInference()(module)
    return tvm.relax.VirtualMachine(tvm.compile(module, target="llvm"), tvm.cpu())


def run(model: bytes, arrays: list[Any]) -> list[Any]:
    """The outputs of a serialized model."""
    import tvm

    results = _compile(model)["main"](*map(tvm.runtime.tensor, arrays))
    if _is_single_output(results):
        results = [results]
    return [_to_numpy(result) for result in results]


def _is_single_output(results: Any) -> bool:
    """Whether TVM returned one tensor, shape or number, and not a tuple of them."""
    return (
        hasattr(results, "numpy")
        or type(results).__name__.startswith("Shape")
        or not hasattr(results, "__len__")
    )


def _to_numpy(result: Any) -> Any:
    """Convert a tensor. A shape or a number becomes an int64 array."""
    import numpy as np

    if hasattr(result, "numpy"):
        return result.numpy()
    return np.array(result, np.int64)


if __name__ == "__main__":
    serve(sys.modules[__name__])
