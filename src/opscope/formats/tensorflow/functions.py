"""A SavedModel's own `tf.function`s, made into signatures for a model that was saved with none."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import NamedTuple

from opscope.formats.tensorflow.bundle import VALUE_SUFFIX
from opscope.formats.tensorflow.schema import Proto, message_class

_CALL, _PREFIX = "<call>", "<argument>"
"""Names that no node of the file can have."""
_SKIPPED_CHILDREN = ("keras_api", "signatures")


class Signature(NamedTuple):
    """A SignatureDef, with the top-level nodes that it needs besides the file's."""

    definition: Proto
    nodes: list[Proto]


def function_signatures(meta_graph: Proto, keys_by_name: Mapping[str, str]) -> dict[str, Signature]:
    """The functions of the outermost objects that have any, by their paths. `__call__` comes first.

    A function that was traced for several kinds of arguments has further entries: `__call__:1`.
    `keys_by_name` has the checkpoint's key for each variable's node.
    """
    objects = meta_graph.object_graph_def
    paths = _object_paths(objects)
    library = {function.signature.name: function for function in meta_graph.graph_def.library.function}
    known = library.keys() & objects.concrete_functions.keys()
    traces = {}
    for number, path in paths.items():
        names = [name for name in _traces_of(objects.nodes[number]) if name in known]
        if names and not set(path) & set(_SKIPPED_CHILDREN):
            traces[path] = sorted(names, key=lambda name: _is_for_training(objects.concrete_functions[name]))
    depth = min(map(len, traces), default=0)

    names_by_key = {key: name for name, key in keys_by_name.items()}
    captured = {}
    for number, path in paths.items():
        saved = objects.nodes[number]
        if saved.HasField("constant"):
            captured[number] = saved.constant.operation
        elif saved.HasField("variable"):
            key = "/".join(part.replace(".", "..").replace("/", ".S") for part in path) + VALUE_SUFFIX
            captured[number] = names_by_key.get(key, saved.variable.name)

    signatures = {}
    outermost = [path for path in traces if len(path) == depth]
    for path in sorted(outermost, key=lambda path: (path[-1:] != ("__call__",), path)):
        for count, name in enumerate(traces[path]):
            title = (".".join(path) or "__call__") + (f":{count}" if count else "")
            signatures[title] = _signature(library[name], objects.concrete_functions[name], captured)
    return signatures


def _object_paths(objects: Proto) -> dict[int, tuple[str, ...]]:
    """The shortest path of attributes to each object, which is also what the checkpoint knows it by."""
    paths: dict[int, tuple[str, ...]] = {0: ()} if objects.nodes else {}
    pending = list(paths)
    for number in pending:  # grows
        for child in objects.nodes[number].children:
            if child.node_id not in paths and 0 <= child.node_id < len(objects.nodes):
                paths[child.node_id] = (*paths[number], child.local_name)
                pending.append(child.node_id)
    return paths


def _traces_of(saved: Proto) -> list[str]:
    if saved.HasField("bare_concrete_function"):
        return [saved.bare_concrete_function.concrete_function_name]
    return list(saved.function.concrete_functions)


def _is_for_training(concrete: Proto) -> bool:
    """Whether it was traced with an argument that is true, as `training` is."""
    return any(leaf.bool_value for _, leaf in _leaves(concrete.canonicalized_input_signature))


def _signature(function: Proto, concrete: Proto, captured: Mapping[int, str]) -> Signature:
    """A call of the function. Its last arguments are what it has captured: variables and constants."""
    definition = message_class("SignatureDef")()
    call = message_class("NodeDef")(name=_CALL, op="StatefulPartitionedCall")
    call.attr["f"].func.name = function.signature.name
    call.attr["Tout"].list.type.extend(result.type for result in function.signature.output_arg)

    arguments = function.signature.input_arg
    first_captured = len(arguments) - len(concrete.bound_inputs)
    for position, argument in enumerate(arguments):
        if position >= first_captured and (
            name := captured.get(concrete.bound_inputs[position - first_captured])
        ):
            call.input.append(name)
            continue
        info = definition.inputs[argument.name]  # also a resource that is no variable, such as a table
        info.name, info.dtype = _PREFIX + argument.name, argument.type
        info.tensor_shape.unknown_rank = True
        if position in function.arg_attr and (
            stated := function.arg_attr[position].attr.get("_output_shapes")
        ):
            for shape in stated.list.shape[:1]:
                info.tensor_shape.CopyFrom(shape)
        call.input.append(info.name)

    specs = [
        (key, leaf) for key, leaf in _leaves(concrete.output_signature) if leaf.HasField("tensor_spec_value")
    ]
    for position, result in enumerate(function.signature.output_arg):
        key, spec = specs[position] if len(specs) == len(function.signature.output_arg) else ("", None)
        info = definition.outputs[key if key and key not in definition.outputs else f"output_{position}"]
        info.name, info.dtype = f"{call.name}:{position}", result.type
        if spec is not None:
            info.tensor_shape.CopyFrom(spec.tensor_spec_value.shape)
        else:
            info.tensor_shape.unknown_rank = True
    return Signature(definition, [call])


def _leaves(structure: Proto, key: str = "") -> Iterator[tuple[str, Proto]]:
    """The values in nested lists and dicts, in the order that `tf.nest` gives. Each has its innermost key."""
    kind = structure.WhichOneof("kind")
    if kind in ("list_value", "tuple_value"):
        for item in getattr(structure, kind).values:
            yield from _leaves(item, key)
    elif kind == "dict_value":
        for name in sorted(structure.dict_value.fields):
            yield from _leaves(structure.dict_value.fields[name], name)
    elif kind == "named_tuple_value":
        for pair in structure.named_tuple_value.values:
            yield from _leaves(pair.value, pair.key)
    else:
        yield key, structure
