"""Finding the format, external data, and files that are not models."""

import gzip
import io
import json
import pickle
import zipfile
from contextlib import suppress

import numpy as np
import onnx
import pytest
from onnx import TensorProto, numpy_helper
from support import CORPUS, EXAMPLE, holding, needs_corpus, parse, save

import opscope


def zipped(*names):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name in names:
            archive.writestr(name, b"x" * 10_000)
    return buffer.getvalue()


NOT_MODELS = {
    "is empty": b"",
    "Git LFS pointer, not the 90,387,606-byte": b"version https://git-lfs.github.com/spec/v1\noid sha256:ab\nsize 90387606\n",
    'HTML page ("Not found")': b"\n<!DOCTYPE html>\n<html><head><title>Not found</title>",
    "HTML page,": "<html><body>".encode("utf-16"),
    "PyTorch file": zipped("model/data.pkl", "model/version"),
    "PyTorch checkpoint": pickle.dumps(0x1950A86A20F9469CFC6C, protocol=2),
    "Python pickle": pickle.dumps({"a": 1}),
    "zip archive": zipped("model.onnx"),
    "gzip": gzip.compress(b"model"),
    "JSON but not a model": b'{"architectures": ["BertModel"]}',
    "Entry not found": b"Entry not found",
    "zero bytes": bytes(10_000),
    "starts with the bytes": bytes(range(255, 0, -1)),
    "starts with the bytes 00 00 80 3f": np.ones(12, np.float32).tobytes(),
    "not a model that": numpy_helper.from_array(np.ones(100), "a tensor alone").SerializeToString(),
}


@pytest.mark.parametrize("words", NOT_MODELS)
def test_what_is_not_a_model_is_named(words, cli, tmp_path):
    path = tmp_path / "model.onnx"
    path.write_bytes(NOT_MODELS[words])
    assert words in cli("inspect", path).error
    assert "model.onnx" in cli("inspect", path, "--model-type", "onnx").error


@pytest.mark.parametrize("kept", [1, 2, 10, 22, 100, 50_000, -7, -1])
def test_a_truncated_download(kept, cli, tmp_path):
    (tmp_path / "m.onnx").write_bytes(EXAMPLE.read_bytes()[:kept])
    assert "truncated" in cli("inspect", tmp_path / "m.onnx").error


def test_a_download_that_was_allocated_but_not_finished(cli, tmp_path):
    content = EXAMPLE.read_bytes()
    (tmp_path / "m.onnx").write_bytes(content[:60_000].ljust(len(content), b"\0"))
    assert "unfinished download" in cli("inspect", tmp_path / "m.onnx").error


def test_paths_that_are_not_files(cli, tmp_path):
    (tmp_path / "a.onnx").symlink_to("gone")
    assert "no such file" in cli("inspect", tmp_path / "absent.onnx").error
    assert "a link to gone" in cli("inspect", tmp_path / "a.onnx").error
    assert "is a folder. Name a model file, such as" in cli("inspect", tmp_path).error
    with pytest.raises(opscope.OpscopeError, match="not int"):
        opscope.load(3)


@needs_corpus
def test_other_protobufs_are_not_taken_for_onnx():
    paths = [
        path for pattern in ("*.pb", "*.pbtxt", "*.meta") for path in (CORPUS / "tensorflow").rglob(pattern)
    ]
    assert len(paths) > 10
    for path in paths:
        with suppress(opscope.OpscopeError):  # a SavedModel's folder holds protobufs that are no model
            assert opscope.load(path).format == "tensorflow"


@pytest.mark.parametrize("form", ["protobuf", "textproto", "json", "onnxtxt"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_every_form_opens_whatever_its_extension(form, encoding, tmp_path):
    model = parse("g (float[N, 2] x) => (float[N, 2] y) <float[2] w = {1.5, -2}> { y = Add (x, w) }")
    path = tmp_path / "model.bin"
    onnx.save(model, path, format=form)
    if form != "protobuf":
        path.write_bytes(("\n" + path.read_text()).replace("\n", "\r\n").encode(encoding))
    summary = opscope.summarize(path, show="weights")
    assert (summary.op_counts, summary.inputs[0].shape) == ({"Add": 1}, ("N", 2))
    assert summary.weights[0].values == [1.5, -2]


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("ir_version: 9\ngraph { nodes {} }", "protobuf text: 2:"),
        ('{"irVersion": 9, "graph": 3', "JSON"),
        ("<ir_version: 9>\ng (float x) => (float y) { y = }", "line: 2"),
        ("<ir_version: 9>\ng (" + "seq(" * 100_000, "nested too deeply"),
        ("ir_version: 9 graph {" + "node { attribute { g {" * 5000, "protobuf text"),
    ],
    ids=range(5),
)
def test_broken_text(text, words, cli, tmp_path):
    (tmp_path / "m.txt").write_text(text)
    assert words in cli("inspect", tmp_path / "m.txt").error


VALUES = np.array([1, 2, 3], np.float32)


def external(path, location, **entries):
    tensor = TensorProto(name="w", data_type=TensorProto.FLOAT, dims=[3], data_location=TensorProto.EXTERNAL)
    for key, value in {"location": location, **entries}.items():
        tensor.external_data.add(key=key, value=str(value))
    path.parent.mkdir(parents=True, exist_ok=True)
    return save(holding(tensor), path)


def values(cli, *words):
    return cli("inspect", *words, "--show", "weights", "--json").json["weights"][0]["values"]


@pytest.mark.parametrize("location", ["data/w.bin", "data\\w.bin", ".\\data\\w.bin", "data/../data/w.bin"])
def test_locations_inside_the_folder(location, cli, tmp_path):
    (tmp_path / "data").mkdir()
    (tmp_path / "data" / "w.bin").write_bytes(b"pad" + VALUES.tobytes() + b"more")
    assert values(cli, external(tmp_path / "m.onnx", location, offset=3)) == [1, 2, 3]


@pytest.mark.parametrize(
    "location", ["../w.bin", "..\\w.bin", "a/../../w.bin", "C:\\w.bin", "\\\\host\\w.bin", None]
)
def test_locations_outside_the_folder_are_refused(location, cli, tmp_path):
    VALUES.tofile(tmp_path / "w.bin")
    path = external(tmp_path / "inner" / "m.onnx", location or tmp_path / "w.bin")
    assert "outside the model's folder" in cli("inspect", path).error
    assert values(cli, path, "--ignore-external-data") is None


def test_a_link_out_of_the_folder_is_refused_until_its_folder_is_named(cli, tmp_path):
    VALUES.tofile(tmp_path / "w.bin")
    path = external(tmp_path / "inner" / "m.onnx", "w.bin")
    (tmp_path / "inner" / "w.bin").symlink_to(tmp_path / "w.bin")
    assert "is a link to" in cli("inspect", path).error
    assert values(cli, path, "--external-data-dir", tmp_path) == [1, 2, 3]


def test_the_hugging_face_cache(cli, tmp_path):
    external(tmp_path / "blobs" / "1a2b", "model.onnx_data")
    VALUES.tofile(tmp_path / "blobs" / "3c4d")
    folder = tmp_path / "snapshots" / "main" / "onnx"
    folder.mkdir(parents=True)
    (folder / "model.onnx").symlink_to("../../../blobs/1a2b")
    (folder / "model.onnx_data").symlink_to("../../../blobs/3c4d")
    assert values(cli, folder / "model.onnx") == [1, 2, 3]
    assert values(cli, external(tmp_path / "copy" / "m.onnx", "model.onnx_data"), "--ext", folder) == [
        1,
        2,
        3,
    ]


def test_data_beside_the_target_of_a_linked_model(cli, tmp_path):
    (tmp_path / "link.onnx").symlink_to(external(tmp_path / "real" / "m.onnx", "w.bin"))
    VALUES.tofile(tmp_path / "real" / "w.bin")
    assert values(cli, tmp_path / "link.onnx") == [1, 2, 3]


@pytest.mark.parametrize(
    ("content", "words"), [(None, "'w.bin' is missing"), (b"1234", "it has 4 of 12 bytes")]
)
def test_absent_data_still_gives_the_summary(content, words, cli, tmp_path):
    path = external(tmp_path / "m.onnx", "w.bin")
    if content:
        (tmp_path / "w.bin").write_bytes(content)
    outcome = cli("inspect", path, "--show", "weights", "--shape-inference")
    assert outcome.status == 0 and words in outcome.err
    assert "3 parameters, 12 B" in outcome.out and "no values" in outcome.out
    assert cli("inspect", path, "--ignore-external-data").err == ""


@pytest.mark.parametrize("entries", [{"offset": "x"}, {"offset": -1}, {"length": -5}])
def test_invalid_offsets(entries, cli, tmp_path):
    assert (
        "invalid external data offset" in cli("inspect", external(tmp_path / "m.onnx", "w", **entries)).error
    )


def test_small_constants_stored_externally_still_give_shapes(tmp_path):
    model = parse(
        "g (float[6] x) => (float[] y) { s = Constant <value = int64[2] {2, 3}> ()  y = Reshape (x, s) }"
    )
    model.graph.node[0].attribute[0].t.CopyFrom(numpy_helper.from_array(np.array([2, 3])))
    onnx.save(
        model, tmp_path / "m.onnx", save_as_external_data=True, size_threshold=0, convert_attribute=True
    )
    assert opscope.summarize(tmp_path / "m.onnx", shape_inference=True).outputs[0].shape == (2, 3)
    in_memory = onnx.load(tmp_path / "m.onnx", load_external_data=False)
    assert "external_data_dir" in opscope.summarize(in_memory).warnings[0]
    found = opscope.summarize(opscope.load(in_memory, external_data_dir=tmp_path), shape_inference=True)
    assert found.outputs[0].shape == (2, 3)


def test_an_operator_that_is_not_utf_8_is_drawn():
    model = parse("g (float[1,1,4] x) => (float[1,1,3] y) { y = local.ConvZZ<kernel_shape=[2]>(x) }")
    assert "Conv\\xff\\xfe" in str(opscope.view(model.SerializeToString().replace(b"ZZ", b"\xff\xfe")))


def test_a_tensorrt_convolution_without_inputs_has_unknown_macs():
    layers = b'{"Layers": [{"Name": "a", "LayerType": "CONVOLUTION"}]}'
    assert opscope.summarize(layers, shape_inference=True).macs.value is None


@needs_corpus
def test_a_keras_stride_that_is_no_whole_number_leaves_the_size_unknown(cli, tmp_path):
    def output_shape(stride):
        image = {"class_name": "InputLayer", "config": {"name": "x", "batch_shape": [None, None, None, 3]}}
        settings = {"name": "pool", "pool_size": [2, 2], "strides": [stride, 2], "padding": "valid"}
        layers = [image, {"class_name": "MaxPooling2D", "config": settings}]
        config = {"class_name": "Sequential", "config": {"name": "m", "layers": layers}}
        with zipfile.ZipFile(CORPUS / "tensorflow" / "gen_residual.keras") as source:
            members = {name: source.read(name) for name in source.namelist()}
        with zipfile.ZipFile(tmp_path / "m.keras", "w") as edited:
            for name, content in (members | {"config.json": json.dumps(config)}).items():
                edited.writestr(name, content)
        summary = cli("inspect", tmp_path / "m.keras", "--input-shapes", "x:1x8x8x3", "--json").json
        return summary["outputs"][0]["shape"]

    assert (output_shape(2), output_shape(1.5)) == ([1, 4, 4, 3], [1, None, 4, 3])
