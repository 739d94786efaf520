"""Our own parsers, each with seeds. Given any bytes, each gives a result or raises `OpscopeError`.

`test_fuzz.py` mutates the seeds a little. For a long, guided run: `python tests/helpers/fuzzing.py TARGET [libFuzzer's flags]`.
"""

import io
import json
import pkgutil
import struct
import sys
import tempfile
import zipfile
from contextlib import suppress
from importlib import import_module
from pathlib import Path

SEEDS = Path(__file__).parents[1] / "data" / "seeds"


def stored(*patterns):
    return [path.read_bytes() for pattern in patterns for path in sorted(SEEDS.glob(pattern))]


def graph_def():
    from google.protobuf import text_format

    from opscope.formats.tensorflow.schema import message_class

    return text_format.Parse((SEEDS / "loop.pbtxt").read_text(), message_class("GraphDef")())


def wire_seeds():
    from support import parse, with_weights

    model = parse(
        """g (float[N, 2] x, bool c) => (float[N, 2] y) <float[2] w = {1.5, -2}> {
            s = Constant <value = int64[2] {-1, 2}> ()
            r = Reshape (x, s)
            y = If (c) <then_branch = a () => (float[N, 2] p) { p = local.twice (r) },
                        else_branch = b () => (float[N, 2] q) { q = Add (r, w) }> }""",
        functions='<domain: "local", opset_import: ["": 20]> twice (u) => (v) { v = Add (u, u) }',
    )
    small = model.SerializeToString()
    large = with_weights(model, large=list(range(520))).SerializeToString()
    return [small, large, graph_def().SerializeToString()]


def table(entries, snappy=False):
    """A checkpoint's index. An entry is the length that its key shares with the last, the rest, and its value."""
    import cramjam

    from opscope.formats.wire import varint

    def block(rows):
        parts = (
            varint(shared) + varint(len(key)) + varint(len(held)) + key + held for shared, key, held in rows
        )
        return b"".join(parts) + bytes(4) + (1).to_bytes(4, "little")

    data = bytes(cramjam.snappy.compress_raw(block(entries))) if snappy else block(entries)
    index = block([(0, b"z", varint(0) + varint(len(data)))])
    footer = (bytes(2) + varint(len(data) + 5) + varint(len(index))).ljust(40, b"\0")
    return data + bytes([snappy, 0, 0, 0, 0]) + index + bytes(5) + footer + bytes.fromhex("57fb808b247547db")


def bundle_seeds():
    from opscope.formats.tensorflow.schema import message_class

    entry = message_class("BundleEntryProto")
    matrix = entry(dtype=1, shape={"dim": [{"size": 2}] * 2}, size=16).SerializeToString()
    text = entry(dtype=7, offset=16, size=8).SerializeToString()
    entries = [(0, b"", b"\x08\x01"), (0, b"dense/name", text), (6, b"w", matrix)]
    return [table(entries), table(entries, snappy=True)]


def checkpoint(folder, index):
    from opscope.formats.wire import delimited

    (folder / "m.meta").write_bytes(delimited(2, graph_def().SerializeToString()))
    (folder / "m.data-00000-of-00001").write_bytes(bytes(16) + b"\x03\0\0\0\0abc")
    (folder / "m.index").write_bytes(index)
    return folder / "m.meta"


def plan_seeds():
    plan = b"ftrt" + bytes(12) + (64).to_bytes(8, "little") + bytes([10, 3, 0, 26]) + bytes(36)
    prefix = b'{"task": "detect", "imgsz": [640, 640]}'
    return [plan, b"ptrt" + bytes(60), len(prefix).to_bytes(4, "little") + prefix + plan]


def shape_seeds():
    return [
        b"x:1x3,y:0:8",
        b"x:[N,3] y:0:[-1]",
        b"'y:0':4 x:(2,3,)",
        b"*:scalar",
        b"x:[1,3]:float16 z:auto:auto",
    ]


def corpus_files(folder, *names):
    """Public files stay in the corpus. The seeds folder has one of our own for each format."""
    from support import CORPUS

    return [path.read_bytes() for name in names if (path := CORPUS / folder / name).exists()]


def safetensors_seeds():
    header = {"a.0.w": {"dtype": "F16", "shape": [2, 2], "data_offsets": [0, 8]}, "__metadata__": {"k": "v"}}
    header["a.1.w"] = {"dtype": "F4", "shape": [4], "data_offsets": [8, 10]}
    text = json.dumps(header).encode()
    return [len(text).to_bytes(8, "little") + text + bytes(range(10))]


def gguf_seeds():
    def string(text):
        return struct.pack("<Q", len(text)) + text

    content = (
        b"GGUF" + struct.pack("<IQQ", 3, 2, 2) + string(b"general.name") + struct.pack("<I", 8) + string(b"m")
    )
    content += string(b"tokens") + struct.pack("<IIQ", 9, 8, 10) + string(b"ab") * 10
    content += (
        string(b"blk.0.w")
        + struct.pack("<IQQIQ", 2, 32, 1, 8, 0)
        + string(b"b")
        + struct.pack("<IQIQ", 1, 2, 0, 64)
    )
    return [content + bytes(-len(content) % 32) + bytes(range(72))]


def pt2_program(content):
    """An archive around a program's JSON. A changed archive would only fail its checksums."""
    buffer = io.BytesIO()
    with zipfile.ZipFile(SEEDS / "cond.pt2") as seed, zipfile.ZipFile(buffer, "w") as archive:
        for name in seed.namelist():
            archive.writestr(name, content if name.endswith("models/model.json") else seed.read(name))
    return show(buffer.getvalue())


def pt2_program_seeds():
    with zipfile.ZipFile(SEEDS / "cond.pt2") as seed:
        return [seed.read(name) for name in seed.namelist() if name.endswith("models/model.json")]


def show(given):
    """What `inspect` and `view` do, so that a reader cannot pass on what they choke on."""
    import opscope

    model = opscope.load(given)
    summary = opscope.summarize(model, show=["attrs", "weights"], depth=1000)
    return (
        str(summary),
        summary._repr_html_(),
        json.dumps(summary.to_dict(), allow_nan=False),
        (model.graph.nodes or model.graph.weights) and str(opscope.view(model)),
    )


def read_checkpoint(content):
    from opscope.formats.tensorflow.bundle import read_bundle

    with tempfile.TemporaryDirectory() as folder:
        return show(checkpoint(Path(folder), content)), read_bundle(f"{folder}/m")


def read_shapes(content):
    from support import parse

    import opscope
    from opscope.analysis.select.tensor_specs import parse_tensor_spec
    from opscope.analysis.shapes.shape_text import parse_shapes

    words = content.decode(errors="surrogateescape").split(" ")
    model = parse("g (float[N, M] x, float[K] y) => (float[N, M] z) { z = Relu (x) }")
    model.graph.input[1].name = "y:0"
    specs = [parse_tensor_spec(word, {"x", "y:0", "z"}) for word in words]
    with suppress(opscope.OpscopeError):
        opscope.extract(model, inputs=words)
    return specs, opscope.summarize(model, input_shapes=parse_shapes(words, {"x", "y:0"}))


TARGETS = {
    "wire": (wire_seeds, show),
    "pbtxt": (lambda: stored("*.pbtxt"), show),
    "relay": (lambda: stored("*.relay"), show),
    "tvmscript": (lambda: stored("*.tvmscript.txt"), show),
    "tvm-json": (lambda: stored("rela*.json", "*.graph.json"), show),
    "params": (lambda: stored("*.params"), show),
    "bundle": (bundle_seeds, read_checkpoint),
    "plan": (plan_seeds, show),
    "trtexec": (lambda: stored("trtexec.*"), show),
    "tflite": (
        lambda: (
            stored("*.tflite") + corpus_files("tflite", "sparse_tensor.tflite", "simple_composite.tflite")
        ),
        show,
    ),
    "openvino": (lambda: stored("*.xml"), show),
    "pt2": (lambda: stored("*.pt2"), show),
    "pt2-program": (pt2_program_seeds, pt2_program),
    "safetensors": (safetensors_seeds, show),
    "gguf": (gguf_seeds, show),
    "shapes": (shape_seeds, read_shapes),
}


def main():
    import atheris

    with atheris.instrument_imports(include=["opscope"]):
        import opscope

        for package in (import_module("opscope.formats"), import_module("opscope.analysis")):
            for module in pkgutil.walk_packages(package.__path__, f"{package.__name__}."):
                import_module(module.name)

    def attempt(content):
        with suppress(opscope.OpscopeError):
            read(content)

    seeds, read = TARGETS[sys.argv[1]]
    with tempfile.TemporaryDirectory() as folder:
        for number, seed in enumerate(seeds()):
            Path(folder, str(number)).write_bytes(seed)
        atheris.Setup([sys.argv[0], folder, "-timeout=10", *sys.argv[2:]], attempt)
        atheris.Fuzz()


if __name__ == "__main__":
    main()
