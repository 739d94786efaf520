"""Recording every ATen operator that a module runs, with its result, as a neutral graph."""

from __future__ import annotations

import sys
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_flatten, tree_leaves, tree_unflatten

from opscope.base.user_code import is_users_file
from opscope.graph.categories import Category
from opscope.graph.dtypes import BITS
from opscope.graph.linking import link
from opscope.graph.model import Dialect, Graph, Model, Node, Value
from opscope.runtime.recording import WRITE, Place, PythonRead, ReadKind, Recording, Step
from opscope.runtime.torch import bridge
from opscope.runtime.torch.places import PlaceFinder
from opscope.runtime.torch.replay import Replay, ReplaySide
from opscope.runtime.torch.state import ModuleState, storage_of, written_tensors

_READS: dict[str, ReadKind] = {
    **dict.fromkeys(("__bool__", "is_nonzero", "equal", "allclose"), "truth"),
    **dict.fromkeys(("item", "tolist", "numpy", "__array__", "__int__", "__float__", "__index__"), "value"),
    **dict.fromkeys(("shape", "size", "__len__", "numel"), "size"),
    **dict.fromkeys(("dropout", "dropout1d", "dropout2d", "dropout3d"), "dropout"),
}
_COPIES = ("_to_copy", "_unsafe_view", "clone", "contiguous")
_LAYERS = ("addmm", "attention", "bmm", "conv", "embedding", "linear", "mm", "rnn")
_ARITHMETIC = ("add", "clamp", "div", "mul", "pow", "rsub", "sub")


class _Layout(NamedTuple):
    """Where a tensor's elements are. That identifies it even after `.data` has made another object."""

    storage: int
    offset: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    dtype: torch.dtype

    @property
    def end(self) -> int:
        return self.offset + 1 + sum((size - 1) * stride for size, stride in zip(self.shape, self.strides))


@dataclass(slots=True)
class _Seen:
    """A tensor that has a value in the graph."""

    value: Value
    tensor: torch.Tensor
    """Held so that its memory is not used again."""
    writes: int
    """How many writes to its storage the value includes."""


def record(
    state: ModuleState,
    call: Callable[[], Sequence[torch.Tensor]],
    inputs: Mapping[str, torch.Tensor],
    runtime: str,
) -> Recording:
    """Run `call`, which reads the `inputs` and returns the outputs."""
    with state.preserved():
        recorder = _Recorder(state, PlaceFinder(state.modules, sys._getframe()))
        for name, tensor in inputs.items():
            recorder.add_input(name, tensor)
        with _ReadWatcher(recorder), recorder:
            outputs = call()
        return recorder.finish(outputs, runtime)


class _Recorder(TorchDispatchMode):
    """Results share their memory with the module's tensors, and are copied only before that is written to."""

    def __init__(self, state: ModuleState, places: PlaceFinder) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.places = places
        self.recording = Recording({}, [])
        self.graph = Graph("forward", Dialect(), None)
        self.is_busy = False
        """Whether it is opscope that calls torch just now."""
        named = self._named = state.named_tensors(parameters=False) | state.named_tensors(parameters=True)
        self._weight_names = {storage_of(tensor): name for name, tensor in named.items()}
        self._derived_weights: list[torch.Tensor] = []
        self._seen: dict[_Layout, _Seen] = {}
        self._sharing: dict[int, list[Value]] = {}
        self._writes: dict[int, list[tuple[_Layout, Value]]] = {}
        self._tensors: dict[Value, torch.Tensor] = {}
        self._label_counts: Counter[str] = Counter()

    def add_input(self, name: str, tensor: torch.Tensor) -> None:
        value = Value(name, self.graph)
        self.graph.inputs.append(value)
        self._note(value, tensor)

    def is_computed(self, tensor: torch.Tensor) -> bool:
        return _layout_of(tensor) in self._seen

    def finish(self, outputs: Sequence[torch.Tensor], runtime: str) -> Recording:
        recording = self.recording
        for tensor in outputs:
            value = self._value_of(tensor)
            if value is None:  # it depends on no input
                replay = partial(_same_again, [tensor.detach().clone()])
                (value,) = self._add_node("constant", "other", [], [tensor], replay, None)
            elif value.producer is None:  # an input, which needs a node if it is to be blamed
                (value,) = self._add_node("alias", "layout", [value], [tensor], list, None)
            self.graph.outputs.append(value)
        recording.outputs = list(self.graph.outputs)
        recording.tensors = {value: bridge.view_as_numpy(tensor) for value, tensor in self._tensors.items()}
        recording.inputs = {value: recording.tensors[value] for value in self.graph.inputs}
        devices = {value: tensor.device for value, tensor in self._tensors.items()}
        recording.replay = ReplaySide(Model("torch", link(self.graph)), runtime, devices)
        return recording

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        was_busy, self.is_busy = self.is_busy, True
        try:
            return self._run(func, args, kwargs or {})
        finally:
            self.is_busy = was_busy

    def _run(self, operator: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        flat, spec = tree_flatten((args, kwargs))
        operands = {
            at: self._value_of(item) for at, item in enumerate(flat) if isinstance(item, torch.Tensor)
        }
        values = {at: value for at, value in operands.items() if value is not None}
        constants = [flat[at] for at in operands if at not in values]
        written = written_tensors(operator, args, kwargs)
        op = operator.overloadpacket.__name__
        if op.endswith("batch_norm") and any(
            item is True for item in flat
        ):  # it updates its statistics unsaid
            changed = {id(tensor) for tensor in constants}
        else:
            changed = {id(tensor) for tensor in written}
        kept = [
            item.clone() if id(item) in changed and at not in values else item for at, item in enumerate(flat)
        ]
        for tensor in written:
            self._detach_values_from(storage_of(tensor))

        returned = operator(*args, **kwargs)
        results = [item for item in tree_leaves(returned) if isinstance(item, torch.Tensor)] or written
        names = [self._weight_names.get(storage_of(tensor) or -1) for tensor in constants]
        is_random = torch.Tag.nondeterministic_seeded in operator.tags and "attention" not in op
        if constants and not values and not written and not is_random:  # such as a weight, transposed
            if name := next(filter(None, names), None):
                self._weight_names |= {storage_of(tensor): name for tensor in results}
                self._derived_weights += results
            return returned
        if not results or not any(map(_is_plain, results)):
            return returned

        replay: Replay = partial(
            _replay, operator, kept, spec, list(values), [id(item) in changed for item in flat]
        )
        if is_random:
            replay = partial(_same_again, [tensor.clone() for tensor in results if _is_plain(tensor)])
        weights = {name: partial(bridge.to_numpy, self._named[name]) for name in names if name}
        is_arithmetic = op.rstrip("_") in _ARITHMETIC
        numbers = [item for item in flat if type(item) is float or (type(item) is int and is_arithmetic)]
        step = Step(self.places.here(), weights, tuple(numbers))
        category = _category(operator, op, is_random)
        results = list(filter(_is_plain, results))
        outputs = self._add_node(op, category, list(values.values()), results, replay, step, bool(written))
        if (
            category == "layout"
            and values
            and all(_same_order(flat[min(values)], tensor) for tensor in results)
        ):
            self.recording.aliases.update(outputs)
        if "empty" in op:
            self.recording.aliases.update(outputs)
        return returned

    def _add_node(
        self,
        op: str,
        category: Category,
        inputs: list[Value],
        results: Sequence[torch.Tensor],
        replay: Replay,
        step: Step | None,
        is_write: bool = False,
    ) -> list[Value]:
        step = step or Step(Place("", ()), {}, ())
        label = f"{step.place.module}/{op}".lstrip("/")
        self._label_counts[label] += 1
        if self._label_counts[label] > 1:
            label += f"_{self._label_counts[label] - 1}"
        position = len(self.graph.nodes)
        node = Node(position, label, op, "aten", category, self.graph, replay, position, inputs)
        outputs = [Value(f"{label}:{number}", self.graph, node) for number in range(len(results))]
        node.outputs = outputs
        self.graph.nodes.append(node)
        self.recording.steps[node] = step
        for value, tensor in zip(outputs, results):
            if is_write:
                self._writes.setdefault(storage_of(tensor), []).append((_layout_of(tensor), value))
            self._note(value, tensor)
        return outputs

    def _note(self, value: Value, tensor: torch.Tensor) -> None:
        layout = _layout_of(tensor)
        self._seen[layout] = _Seen(value, tensor, len(self._writes.get(layout.storage, ())))
        if layout.storage in self._weight_names:  # it is about to be restored
            self._tensors[value] = tensor.detach().clone()
        else:
            self._tensors[value] = tensor.detach()  # a view of its own, in case the shape is changed in place
            self._sharing.setdefault(layout.storage, []).append(value)

    def _detach_values_from(self, storage: int) -> None:
        for value in self._sharing.pop(storage, ()):
            self._tensors[value] = self._tensors[value].clone()

    def _value_of(self, tensor: torch.Tensor) -> Value | None:
        """The value that a tensor has now. None for a constant."""
        if not _is_plain(tensor):
            return None
        layout = _layout_of(tensor)
        seen = self._seen.get(layout)
        writes = self._writes.get(layout.storage, [])[seen.writes if seen else 0 :]
        writes = [write for write in writes if write[0].dtype == layout.dtype and tensor.numel()]
        if not writes:
            return seen.value if seen else None
        inputs = [value for _, value in writes]
        before = None if seen else tensor.clone()
        replay = partial(_write_through_views, layout, [view for view, _ in writes], before)
        writer = inputs[-1].producer
        step = Step(self.recording.steps[writer].place, {}, ()) if writer else None
        return self._add_node(
            WRITE, "indexing", [seen.value, *inputs] if seen else inputs, [tensor], replay, step
        )[0]


class _ReadWatcher(TorchFunctionMode):
    """Notes where the user's code turns a computed tensor, or its size, into a Python value."""

    def __init__(self, recorder: _Recorder) -> None:
        super().__init__()
        self._recorder = recorder

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        name = getattr(func, "__name__", "")
        if name == "__get__":
            name = getattr(func.__self__, "__name__", "")
        recorder = self._recorder
        if name in _READS and not recorder.is_busy and args and isinstance(args[0], torch.Tensor):
            is_torchs_own = (
                _READS[name] == "size"
                and name != "__len__"
                and not is_users_file(sys._getframe(1).f_code.co_filename)
            )
            if not is_torchs_own and _is_plain(args[0]) and recorder.is_computed(args[0]):
                number = float(result) if isinstance(result, int | float) else None
                read = PythonRead(_READS[name], recorder.places.here(), len(recorder.graph.nodes), number)
                recorder.recording.python_reads.append(read)
        return result


def _replay(
    operator: Any,
    flat: list[Any],
    spec: Any,
    positions: list[int],
    are_changed: list[bool],
    operands: Sequence[torch.Tensor],
) -> list[torch.Tensor]:
    flat = list(flat)
    for position, operand in zip(positions, operands):
        flat[position] = operand.contiguous()
    flat = [item.clone() if is_changed else item for item, is_changed in zip(flat, are_changed)]
    args, kwargs = tree_unflatten(flat, spec)
    returned = [item for item in tree_leaves(operator(*args, **kwargs)) if isinstance(item, torch.Tensor)]
    return list(filter(_is_plain, returned or written_tensors(operator, args, kwargs)))


def _same_again(results: list[torch.Tensor], operands: Sequence[torch.Tensor]) -> list[torch.Tensor]:
    return results


def _write_through_views(
    layout: _Layout, views: list[_Layout], before: torch.Tensor | None, operands: Sequence[torch.Tensor]
) -> list[torch.Tensor]:
    """A tensor after writes to other views of its storage. It held `before`, or else the first operand."""
    contents = list(operands) if before is None else [before, *operands]
    storage = contents[0].new_zeros(max(view.end for view in (layout, *views)))
    places = torch.arange(len(storage), device=storage.device)
    for view, content in zip((layout, *views), contents):
        storage[places.as_strided(view.shape, view.strides, view.offset)] = content
    return [storage.as_strided(layout.shape, layout.strides, layout.offset)]


def _layout_of(tensor: torch.Tensor) -> _Layout:
    return _Layout(
        storage_of(tensor), int(tensor.storage_offset()), tuple(tensor.shape), tensor.stride(), tensor.dtype
    )


def _is_plain(tensor: torch.Tensor) -> bool:
    """Whether a tensor has elements that numpy can hold."""
    return bool(storage_of(tensor)) and BITS.get(bridge.dtype_name(tensor), 0) >= 8


def _same_order(operand: torch.Tensor, result: torch.Tensor) -> bool:
    """Whether a view or copy has all of its operand's elements, in their order."""
    if operand.numel() != result.numel() or operand.dtype != result.dtype:
        return False
    return storage_of(operand) != storage_of(result) or (operand.is_contiguous() and result.is_contiguous())


def _category(operator: Any, op: str, is_random: bool) -> Category:
    if is_random:
        return "random"
    if operator.is_view or op in _COPIES:
        return "layout"
    if any(word in op for word in _LAYERS):
        return "layer"
    return "math"
