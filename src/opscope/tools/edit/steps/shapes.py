"""Fixing and freeing the sizes of a model's inputs."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace

from opscope.analysis.names import resolve_input_patterns, unique_labels
from opscope.base.errors import OpscopeError, quote_names
from opscope.graph.model import Value
from opscope.graph.types import Dim, ValueType, format_shape
from opscope.onnx_edit.passes import declarations, freeing
from opscope.onnx_edit.saving import to_model
from opscope.render.numbers import plural
from opscope.runtime.inputs.generate import GenerationOptions
from opscope.runtime.observing import run_generated
from opscope.runtime.onnx.runner import OnnxRunner
from opscope.tools.edit.editor import Editor, Step, all_nodes
from opscope.tools.edit.other_sizes import FreedSize
from opscope.tools.edit.result import EditChange

_ODD_BATCH = 3
_USUAL_BATCHES = (1, 2, 4, 8, 16, 32)

Shapes = Mapping[str, tuple[Dim, ...]]


def change_shapes(editor: Editor, shapes: Mapping[str, Sequence[Dim]]) -> None:
    """Give inputs other shapes. A fixed size that becomes another is first freed."""
    inputs = {value.name: value for value in editor.model.graph.inputs}
    wanted = _wanted_shapes(inputs, resolve_input_patterns(shapes, inputs))
    _declare_baked_batch(editor, wanted)
    has_freed = _free(editor, wanted)
    declared = {value.name: value.type.shape for value in editor.model.graph.inputs}
    if not has_freed or any(declared[name] != shape for name, shape in wanted.items()):
        _set_shapes(editor, wanted)
        description = ", ".join(f"{name} {format_shape(shape)}" for name, shape in wanted.items())
        editor.record(EditChange("input_shapes", description, list(wanted)))


def _declare_baked_batch(editor: Editor, wanted: Shapes) -> None:
    """If the batch is declared as open, but the model runs only at one size, declare that size."""
    model = editor.model
    others = {
        value.name: value.type.shape[1:]
        for value in model.graph.inputs
        if value.name in wanted and value.type.shape and not isinstance(value.type.shape[0], int)
    }
    if not others or not any(node.op == "Reshape" for node in all_nodes(model)):
        return
    runner = OnnxRunner(model, editor.options)

    def runs_at(batch: int) -> bool:
        sizes = {name: (batch, *shape) for name, shape in others.items()}
        try:
            run_generated(runner, model.graph.outputs, model.graph.inputs, GenerationOptions(shapes=sizes))
        except OpscopeError:
            return False
        return True

    editor.progress("Trying the batch", 0, 1)
    first = wanted[next(iter(others))][0]
    if runs_at(first if isinstance(first, int) else _ODD_BATCH):
        return
    if batch := next(filter(runs_at, _USUAL_BATCHES), None):
        _set_shapes(editor, {name: (batch, *shape) for name, shape in others.items()})
        editor.record(EditChange("input_shapes", f"it had a batch of {batch} baked in", list(others)))


def _free(editor: Editor, wanted: Shapes) -> bool:
    """Open the fixed sizes that are to change. Returns whether there are any."""
    opened: dict[Value, ValueType] = {}
    freed: dict[tuple[str, int], FreedSize] = {}
    for value in editor.model.graph.inputs:
        dims = list(value.type.shape or ())
        for axis, (old, new) in enumerate(zip(dims, wanted.get(value.name, ()))):
            if isinstance(old, int) and new != old:
                dims[axis] = symbol = new if isinstance(new, str) else f"axis_{axis}_from_{old}_to_{new}"
                size = freed.get(
                    (symbol, old), FreedSize(symbol, {}, old, None if isinstance(new, str) else new)
                )
                freed[symbol, old] = size._replace(axes={**size.axes, value.name: axis})
                opened[value] = replace(value.type, shape=tuple(dims))
    if not opened:
        return False
    editor.progress("Freeing sizes", 0, 1)
    draft, reshapes = freeing.unbake_reshapes(editor.model, opened)
    labels = unique_labels(editor.model, reshapes)
    editor.model = to_model(draft)
    _set_shapes(editor, {value.name: value_type.shape or () for value, value_type in opened.items()})
    names = [value.name for value in opened]
    stays_open = any(size.wanted is None for size in freed.values())
    description = f"{'freed' if stays_open else 'resized'} {quote_names(names, 3)}"
    if labels:
        description += f", also in {plural(len(labels), 'Reshape')}"
    change = EditChange("input_shapes", description, [*names, *labels])
    editor.steps.append(Step(editor.model, change, "frees", list(freed.values())))
    return True


def _set_shapes(editor: Editor, shapes: Shapes) -> None:
    types = {
        value: replace(value.type, shape=shapes[value.name])
        for value in editor.model.graph.inputs
        if value.name in shapes
    }
    editor.model = to_model(declarations.restated(editor.model, editor.probe, types))


def _wanted_shapes(
    inputs: Mapping[str, Value], given: Mapping[str, Sequence[Dim]]
) -> dict[str, tuple[Dim, ...]]:
    """The new shape of each input that changes. What is given for a symbol holds wherever that stands."""
    for_symbol: dict[Dim, Dim] = {}
    shapes: dict[str, tuple[Dim, ...]] = {}
    for name, sizes in given.items():
        declared = inputs[name].type
        if not declared.is_tensor or (declared.shape is not None and len(declared.shape) != len(sizes)):
            raise OpscopeError(f"input '{name}' is {declared}, so it cannot be {format_shape(tuple(sizes))}")
        shape = []
        for axis, (old, new) in enumerate(zip(declared.shape or [None] * len(sizes), sizes)):
            if new is None:
                new = old if isinstance(old, str) else "batch" if axis == 0 else f"{name}_{axis}"
            if isinstance(old, str):
                for_symbol.setdefault(old, new)
            shape.append(new)
        shapes[name] = tuple(shape)
    for name, value in inputs.items():
        if name not in shapes and for_symbol.keys() & set(value.type.shape or ()):
            shapes[name] = tuple(for_symbol.get(dim, dim) for dim in value.type.shape or ())
    return shapes
