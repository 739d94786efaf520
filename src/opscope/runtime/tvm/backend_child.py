"""The child process of the TVM back end. It answers a model and inputs with outputs, or a reason."""

from __future__ import annotations

import os
import pickle
import sys
from functools import lru_cache
from typing import Any


@lru_cache(maxsize=4)
def _compiled(model: bytes) -> Any:
    import onnx
    import tvm
    from tvm.relax.frontend.onnx import from_onnx

    module = from_onnx(onnx.ModelProto.FromString(model))
    module = tvm.relax.transform.DecomposeOpsForInference()(module)
    return tvm.relax.VirtualMachine(tvm.compile(module, target="llvm"), tvm.cpu())


def _run(model: bytes, arrays: list[Any]) -> list[Any]:
    import numpy as np
    import tvm

    results = _compiled(model)["main"](*map(tvm.runtime.tensor, arrays))
    is_one = (
        hasattr(results, "numpy")
        or type(results).__name__.startswith("Shape")
        or not hasattr(results, "__len__")
    )
    return [
        held.numpy() if hasattr(held, "numpy") else np.array(held, np.int64)
        for held in ([results] if is_one else results)
    ]


def main() -> None:
    answers = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # TVM prints as it goes
    while sys.stdin.buffer.peek(1):  # type: ignore[union-attr]
        request = pickle.load(sys.stdin.buffer)
        try:
            answer: object = _run(*request)
        except Exception as error:  # whatever the importer or the compiler raises
            answer = f"{type(error).__name__}: {' '.join(str(error).split())[:400]}"
        pickle.dump(answer, answers)
        answers.flush()


if __name__ == "__main__":
    main()
