"""Values and statistics of weights, for every element type and every way to store them."""

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper
from support import TRICKY, holding, load_internal, needs_corpus, parse, same_array, save

import opscope
from opscope.formats.onnx.types import DTYPES
from opscope.graph.dtypes import BITS

NUMERIC = [code for code in TensorProto.DataType.values() if code in DTYPES and code != TensorProto.STRING]


def random_array(code, count):
    dtype = helper.tensor_dtype_to_np_dtype(code)
    random = np.random.default_rng(code)
    if BITS[DTYPES[code]] <= 8:
        return random.integers(0, 2 if dtype.kind == "b" else 1 << BITS[DTYPES[code]], count, np.uint8).view(
            dtype
        )
    numbers = random.normal(0, 100, count)
    return (
        numbers * (1 + 2j) if dtype.kind == "c" else abs(numbers) if dtype.kind == "u" else numbers
    ).astype(dtype)


def only_weight(source, **options):
    return opscope.summarize(source, show="weights", **options).weights[0]


@pytest.mark.parametrize("code", NUMERIC, ids=DTYPES.get)
@pytest.mark.parametrize("count", [0, 1, 7, 20_001])
@pytest.mark.parametrize("storage", ["raw", "typed", "external"])
def test_every_type_decodes_as_onnx_decodes_it(code, count, storage, tmp_path, monkeypatch):
    monkeypatch.setattr("opscope.base.source.CHUNK_BYTES", 48 * 50)
    array = random_array(code, count)
    tensor = (
        helper.make_tensor("w", code, [count], array)
        if storage == "typed"
        else numpy_helper.from_array(array, "w")
    )
    expected = numpy_helper.to_array(tensor)
    stored_bytes = len(numpy_helper.from_array(array).raw_data)
    path = tmp_path / "model.onnx"
    onnx.save(
        holding(tensor), path, save_as_external_data=storage == "external", size_threshold=0, location="data"
    )
    assert same_array(load_internal(path).graph.weights[0].weight.numpy(), expected)

    info = only_weight(path)
    assert (info.parameters, info.bytes, len(info.values)) == (count, stored_bytes, min(count, 8))
    numbers = (
        abs(expected.astype(np.complex128)) if expected.dtype.kind == "c" else expected.astype(np.float64)
    )
    finite = numbers[np.isfinite(numbers)]
    found = info.statistics
    assert (found.nan, found.inf, found.zeros) == (
        np.isnan(numbers).sum(),
        np.isinf(numbers).sum(),
        (numbers == 0).sum(),
    )
    wanted = (
        pytest.approx([finite.min(), finite.max(), finite.mean()], abs=1e-6, rel=1e-6)
        if count
        else [None] * 3
    )
    assert [found.min, found.max, found.mean] == wanted


@pytest.mark.parametrize("count", [3, 5000])
def test_strings(count, tmp_path):
    words = [f"wört{number}" for number in range(count)]
    path = save(holding(helper.make_tensor("w", TensorProto.STRING, [count], words)), tmp_path / "m.onnx")
    info = only_weight(path, max_values=count)
    assert (info.values, info.bytes) == (words, sum(len(word.encode()) for word in words))
    assert info.statistics.min == 5


def test_scalars_and_non_finite_values_make_valid_json(cli, tmp_path):
    odd = numpy_helper.from_array(np.array([np.nan, -np.inf, 0.1, 0], np.float32), "odd")
    scalar = numpy_helper.from_array(np.array(2**62 + 1), "scalar")
    path = save(holding(odd, scalar), tmp_path / "m.onnx")
    first, second = cli("inspect", path, "--show", "weights", "--json").json["weights"]
    assert first["values"] == ["nan", "-inf", 0.1, 0]
    assert first["statistics"] == pytest.approx(
        {"min": 0, "max": 0.1, "mean": 0.05, "zeros": 1, "nan": 1, "inf": 1}
    )
    assert (second["shape"], second["parameters"], second["statistics"]["max"]) == ([], 1, 2**62 + 1)


def test_a_huge_sparse_tensor_is_never_made_dense():
    model = holding()
    values, indices = np.array([4, -2], np.float32), np.array([[0, 1], [999_999, 5]])
    sparse = helper.make_sparse_tensor(
        numpy_helper.from_array(values, "w"), numpy_helper.from_array(indices), [10**6] * 2
    )
    model.graph.sparse_initializer.append(sparse)
    info = only_weight(model, max_values=3)
    assert (info.parameters, info.stored, info.bytes, info.values) == (10**12, 2, 40, [0, 4, 0])
    assert (info.statistics.min, info.statistics.zeros) == (-2, 10**12 - 2)
    assert info.statistics.mean == pytest.approx(2e-12)


@pytest.mark.parametrize(("stored", "problem"), [(2, "holds 2 of the 3"), (4, "more than the 3")])
def test_data_that_does_not_fit_the_shape_is_reported(stored, problem):
    tensor = TensorProto(name="w", data_type=TensorProto.FLOAT, dims=[3], raw_data=bytes(4 * stored))
    assert problem in only_weight(holding(tensor)).problem


def test_a_type_from_the_future_is_counted_but_not_decoded():
    info = only_weight(holding(TensorProto(name="w", data_type=99, dims=[4], raw_data=b"12")))
    assert (info.dtype, info.bytes, info.values) == ("type99", 2, None)


def test_constant_nodes_count_unless_they_are_literals():
    summary = opscope.summarize(
        parse("""g (float[2] x) => (float[2] y) {
            w = Constant <value = float[2, 2] {1, 2, 3, 4}> ()
            b = Constant <value_floats = [1.0, 2.0]> ()
            half = Constant <value = float {0.5}> ()
            sizes = Constant <value = int64[2] {1, 2}> ()
            y = Gemm (x, w, b)
        }""")
    )
    assert (summary.parameters, summary.weight_bytes) == (6, 24)


def test_a_file_that_changed_is_not_misread(tmp_path):
    path = save(holding(numpy_helper.from_array(np.ones(5000), "w")), tmp_path / "m.onnx")
    model = load_internal(path)
    save(holding(numpy_helper.from_array(np.zeros(6000), "w")), path)
    assert "has changed" in only_weight(model).problem


@needs_corpus
def test_packed_int4_counts_five_bytes_for_nine_values():
    total = opscope.summarize(TRICKY / "low_precision_weights.onnx").weights_by_dtype["int4"]
    assert (total.parameters, total.bytes) == (9, 5)
