"""The child process that holds LiteRT's interpreters."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

from ai_edge_litert.interpreter import Interpreter, OpResolverType

from opscope.base.source import Source
from opscope.runtime.litert.parts import cut_out, unpack
from opscope.runtime.native.requests import Compiled, Request, Service
from opscope.runtime.worker import serve

_RESOLVERS = {
    "xnnpack": OpResolverType.AUTO,
    "builtin": OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES,
    "reference": OpResolverType.BUILTIN_REF,
}


class _Interpreted(Compiled):
    def __init__(
        self, make: Callable[[bool], Any], inputs: Sequence[int], outputs: Sequence[int], is_whole: bool
    ) -> None:
        """`make` gives an interpreter, which on request keeps all its tensors."""
        self._interpreter = make(False)
        self._inputs, self._outputs = inputs, outputs
        # Otherwise the memory of an inner tensor is used again, and what is read is another's.
        if is_whole and not {item["index"] for item in self._interpreter.get_output_details()} >= set(
            outputs
        ):
            self._interpreter = make(True)
        self._interpreter.allocate_tensors()
        self._shapes = {item["index"]: tuple(item["shape"]) for item in self._interpreter.get_input_details()}

    def run(self, arrays: Sequence[Any]) -> list[Any]:
        interpreter = self._interpreter
        shapes = {index: array.shape for index, array in zip(self._inputs, arrays)}
        if resized := [index for index, shape in shapes.items() if shape != self._shapes.get(index)]:
            self._shapes = {}
            for index in resized:
                interpreter.resize_tensor_input(index, shapes[index])
            interpreter.allocate_tensors()
            self._shapes = shapes
        for index, array in zip(self._inputs, arrays):
            interpreter.set_tensor(index, array)
        interpreter.invoke()
        return [interpreter.get_tensor(index) for index in self._outputs]

    def reset(self) -> None:
        self._interpreter.reset_all_variables()

    def facts(self) -> Any:
        """The inputs and the outputs of each part that a delegate has taken."""
        operators = self._interpreter._get_ops_details()
        delegated = (operator for operator in operators if operator["op_name"] == "DELEGATE")
        return [(operator["inputs"].tolist(), operator["outputs"].tolist()) for operator in delegated]


def _open_model(setup: tuple[Source, int, str, int | None]) -> Callable[[Request], Compiled]:
    source, subgraph, kernels, threads = setup
    content = source.read(0, source.size)  # a mapped file could change under the interpreter
    model = cache(lambda: unpack(content))

    def compile_request(request: Request) -> Compiled:
        resolver = _RESOLVERS["builtin" if request.is_plain and kernels == "xnnpack" else kernels]
        is_whole = request.operators is None and subgraph == 0
        own, inputs, outputs = content, list(request.inputs), list(request.outputs)
        if not is_whole:
            own, inputs, outputs = cut_out(model(), subgraph, request)

        def make(keeps_all: bool) -> Any:
            return Interpreter(
                model_content=own,
                num_threads=threads,
                experimental_op_resolver_type=resolver,
                experimental_preserve_all_tensors=keeps_all,
            )

        return _Interpreted(make, inputs, outputs, is_whole)

    return compile_request


if __name__ == "__main__":
    serve(Service(_open_model))
