"""The child process of the TVM back end.

It reads pickled pairs of a serialized model and its inputs from stdin. For each it writes to stdout the
pickled list of outputs, or an error message.
"""

from __future__ import annotations

import os
import pickle
import sys
from functools import lru_cache
from typing import Any

_STDOUT, _STDERR = 1, 2
_MAX_MESSAGE_LENGTH = 400


@lru_cache(maxsize=4)
def _compile(model: bytes) -> Any:
    """Compile a serialized ONNX model into a Relax virtual machine."""
    import onnx
    import tvm
    from tvm.relax.frontend.onnx import from_onnx

    module = from_onnx(onnx.ModelProto.FromString(model))
    module = tvm.relax.transform.DecomposeOpsForInference()(module)
    return tvm.relax.VirtualMachine(tvm.compile(module, target="llvm"), tvm.cpu())


def _run(model: bytes, arrays: list[Any]) -> list[Any]:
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


def main() -> None:
    """Answer requests until stdin is closed."""
    # TVM prints as it goes, so the responses get stdout to themselves.
    responses = os.fdopen(os.dup(_STDOUT), "wb")
    os.dup2(_STDERR, _STDOUT)
    while sys.stdin.buffer.peek(1):  # type: ignore[union-attr]
        model, arrays = pickle.load(sys.stdin.buffer)
        try:
            response: object = _run(model, arrays)
        except Exception as error:  # whatever the importer or the compiler raises
            one_line = " ".join(str(error).split())
            response = f"{type(error).__name__}: {one_line[:_MAX_MESSAGE_LENGTH]}"
        pickle.dump(response, responses)
        responses.flush()


if __name__ == "__main__":
    main()
