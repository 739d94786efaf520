"""Regenerates the protobuf schemas that opscope ships, from the installed packages."""

from importlib import metadata
from pathlib import Path

import onnx

FOLDER = Path(__file__).parent.parent / "src" / "opscope" / "formats" / "onnx"


def main() -> None:
    (FOLDER / "schema.binpb").write_bytes(onnx.ModelProto.DESCRIPTOR.file.serialized_pb)
    files = metadata.files("onnx") or []
    licence = next(file.read_text() for file in files if file.name == "LICENSE")
    heading = (
        f"schema.binpb is the compiled form of onnx-ml.proto from onnx {onnx.__version__}.\n"
        "Copyright (c) ONNX Project Contributors. Its licence follows.\n"
    )
    (FOLDER / "schema.LICENSE").write_text(f"{heading}\n{licence}", encoding="utf-8")


if __name__ == "__main__":
    main()
