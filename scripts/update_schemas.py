"""Regenerates the schemas and tables that opscope ships, from the installed onnx, TensorFlow and TVM."""

import json
from importlib import metadata
from pathlib import Path
from typing import Any

from opscope.formats import wire
from opscope.formats.tensorflow.schema import results_of

FORMATS = Path(__file__).parent.parent / "src" / "opscope" / "formats"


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
    definitions = filter(None, map(op_def_registry.get, dir(tf.raw_ops)))
    write_table(FORMATS / "tensorflow" / "results.json", {op.name: results_of(op) for op in definitions})
    heading = "schema.binpb and results.json are made from the definitions in TensorFlow {}.\n"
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


if __name__ == "__main__":
    update_onnx()
    update_tensorflow()
    update_tvm()
