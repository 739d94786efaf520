"""Regenerates the shipped schemas and tables from the installed onnx, TensorFlow, LiteRT and TVM."""

import ast
import inspect
import json
import re
from importlib import metadata
from pathlib import Path
from typing import Any

from opscope.formats import wire
from opscope.formats.tensorflow.schema import results_of

FORMATS = Path(__file__).parent.parent / "src" / "opscope" / "formats"
STRUCT_LETTERS = {
    "Bool": "?",
    "Int8": "b",
    "Uint8": "B",
    "Int16": "h",
    "Uint16": "H",
    "Int32": "i",
    "Uint32": "I",
}
STRUCT_LETTERS |= {"Int64": "q", "Uint64": "Q", "Float32": "f", "Float64": "d"}


def write_licence(folder: str, package: str, heading: str) -> None:
    files = [file for file in metadata.files(package) or [] if file.name == "LICENSE"]
    licence = min(files, key=lambda file: len(file.parts)).read_text()
    # Bundled libraries' licences follow, and nothing of those is shipped.
    own, end, _ = licence.partition("limitations under the License.")
    stated = f"{heading.format(metadata.version(package))} Its licence follows.\n"
    (FORMATS / folder / "schema.LICENSE").write_text(f"{stated}\n{own}{end}\n", encoding="utf-8")


def write_table(path: Path, table: dict[str, Any]) -> None:
    rows = (f"{json.dumps(key)}:{json.dumps(table[key], separators=(',', ':'))}" for key in sorted(table))
    path.write_text("{\n" + ",\n".join(rows) + "\n}\n", encoding="utf-8")


def update_onnx() -> None:
    import onnx

    (FORMATS / "onnx" / "schema.binpb").write_bytes(onnx.ModelProto.DESCRIPTOR.file.serialized_pb)
    heading = "schema.binpb is the compiled form of onnx-ml.proto from onnx {}.\n"
    write_licence("onnx", "onnx", heading + "Copyright (c) ONNX Project Contributors.")


def update_tensorflow() -> None:
    import tensorflow as tf
    from tensorflow.core.protobuf import saved_model_pb2, tensor_bundle_pb2
    from tensorflow.python.framework import op_def_registry

    files: dict[str, bytes] = {}

    def add(file: Any) -> None:
        for needed in file.dependencies:
            add(needed)
        files.setdefault(file.name, file.serialized_pb)

    add(saved_model_pb2.DESCRIPTOR)
    add(tensor_bundle_pb2.DESCRIPTOR)
    (FORMATS / "tensorflow" / "schema.binpb").write_bytes(
        b"".join(wire.delimited(1, file) for file in files.values())
    )
    definitions = list(filter(None, map(op_def_registry.get, dir(tf.raw_ops))))
    write_table(FORMATS / "tensorflow" / "results.json", {op.name: results_of(op) for op in definitions})
    operands = {
        op.name: [
            (argument.name, argument.number_attr or argument.type_list_attr) for argument in op.input_arg
        ]
        for op in definitions
    }
    write_table(FORMATS / "tensorflow" / "operands.json", operands)
    heading = "schema.binpb, operands.json and results.json are made from the definitions in TensorFlow {}.\n"
    write_licence("tensorflow", "tensorflow-cpu", heading + "Copyright The TensorFlow Authors.")


def update_tvm() -> None:
    """In Relax's JSON a whole number is either itself or the number of another object. This tells which."""
    import tvm.relax  # noqa: F401  (registers the types)
    import tvm_ffi

    table = {}
    for key in map(str, tvm_ffi.registry.get_registered_type_keys()):
        if key.startswith("relax.attrs."):
            fields = tvm_ffi.core._lookup_or_register_type_info_from_type_key(key).fields
            table[key] = [f.name for f in fields if json.loads(f.metadata["type_schema"])["type"] == "int"]
    write_table(
        FORMATS / "tvm" / "relax" / "integer_attributes.json",
        {key: names for key, names in table.items() if names},
    )


def update_tflite() -> None:
    """The wheel has no .fbs file, so the fields are read off the accessors that were generated from it."""
    from ai_edge_litert import schema_py_generated as generated

    table: dict[str, Any] = {}
    for name, kind in vars(generated).items():
        if not inspect.isclass(kind) or hasattr(kind, "Pack"):
            continue
        if hasattr(kind, "Init"):
            table[name] = dict(filter(None, map(_tflite_field, vars(kind).values())))
        else:
            members = {number: member for member, number in vars(kind).items() if isinstance(number, int)}
            table[name] = [members.get(number) for number in range(max(members) + 1)]
    write_table(FORMATS / "tflite" / "schema.json", table)
    heading = "schema.json is made from the schema in LiteRT {}.\n"
    write_licence("tflite", "ai-edge-litert", heading + "Copyright The TensorFlow Authors.")


def _tflite_field(accessor: Any) -> tuple[str, list[Any]] | None:
    if not inspect.isfunction(accessor) or re.search("Init|AsNumpy$|IsNone$", accessor.__name__):
        return None
    source = inspect.getsource(accessor)
    if "VectorLen" in source:
        return None
    if number_type := re.search(r"Get\(flatbuffers.number_types.(\w+)Flags", source):
        kind = STRUCT_LETTERS[number_type[1]]
    elif "String(" in source or "Union(" in source:
        kind = "string" if "String(" in source else "union"
    else:
        kind = re.findall(r"obj = (\w+)\(\)", source)[0]
    name = re.sub(r"(?<=[a-z])(?=[A-Z\d])|(?<=\d)(?=[A-Z])", "_", accessor.__name__).lower()
    slot = int(re.findall(r"Offset\((\d+)\)", source)[0]) // 2 - 2
    return name, [slot, f"[{kind}]" if "Vector(o)" in source else kind, ast.literal_eval(source.split()[-1])]


if __name__ == "__main__":
    update_onnx()
    update_tensorflow()
    update_tflite()
    update_tvm()
