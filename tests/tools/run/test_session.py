"""`opscope.Session`, with numpy and with torch."""

import re
from pathlib import Path

import ml_dtypes
import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import helper
from support import EXAMPLE, operator_cases, parse, plain_run

import opscope
from opscope.formats.onnx.types import CODES
from opscope.graph.dtypes import numpy_dtype
from opscope.runtime.onnx.ort import OrtExecutable
from opscope.runtime.torch import bridge

TOKENS = {"input_ids": np.arange(10).reshape(2, 5), "attention_mask": np.ones((2, 5), np.int64)}
TORCH_TYPES = ["bool", "uint8", "int64", "float16", "float32", "bfloat16", "float8_e4m3fn", "float8_e5m2"]


@pytest.fixture
def torch():
    return pytest.importorskip("torch")


def through_float(dtype):
    name = onnx.TensorProto.DataType.Name(CODES[dtype]).lower()
    return parse(
        f"g ({name}[N, M] x) => ({name}[N, M] y, float[N, M] f) {{ f = Cast <to = 1> (x)  y = Cast <to = {CODES[dtype]}> (f) }}",
        23,
    )


def test_any_tensor_and_only_the_inputs_that_it_needs():
    session = opscope.Session(EXAMPLE, outputs=["/mask/Mul_output_0"])
    assert (session.input_names, session.output_names) == (["attention_mask"], ["/mask/Mul_output_0"])
    assert session.run(TOKENS)["/mask/Mul_output_0"].shape == (2, 1, 1, 5)
    np.testing.assert_allclose(
        opscope.Session(EXAMPLE).run(TOKENS)["logits"], plain_run(EXAMPLE, TOKENS)["logits"], atol=1e-5
    )


def test_the_dtype_table_agrees_with_onnx():
    assert all(
        numpy_dtype(name) == helper.tensor_dtype_to_np_dtype(code)
        for name, code in CODES.items()
        if code in helper.get_all_tensor_dtypes()
    )


@pytest.mark.parametrize("dtype", [*TORCH_TYPES, "int4", "uint4"])
@pytest.mark.parametrize("backend", ["onnxruntime", "reference"])
def test_numpy_types(dtype, backend):
    x = np.array([[1, 0, 2], [3, 4, 0], [6, 1, 1]]).astype(numpy_dtype(dtype)).T
    results = opscope.Session(through_float(dtype), backend=backend).run({"x": x})
    assert results["y"].dtype == x.dtype
    assert results["y"].astype(float).tolist() == results["f"].tolist() == x.astype(float).tolist()


@pytest.mark.parametrize("dtype", TORCH_TYPES)
@pytest.mark.parametrize("backend", ["onnxruntime", "reference"])
def test_torch_types_not_contiguous(dtype, backend, torch):
    x = torch.tensor([[1, 0, 2], [3, 4, 0]]).to(getattr(torch, dtype)).T
    results = opscope.Session(through_float(dtype), backend=backend).run({"x": x})
    assert results["y"].dtype == x.dtype
    assert results["y"].float().tolist() == results["f"].tolist() == x.float().tolist()


@pytest.mark.parametrize("dtype", TORCH_TYPES)
def test_torch_crosses_without_a_copy(dtype, torch):
    x = torch.ones(4).to(getattr(torch, dtype))
    array = bridge.to_numpy(x)
    assert array.ctypes.data == x.data_ptr() == bridge.from_numpy(array, "cpu").data_ptr()


def test_torch_gradients_scalars_empties_and_sequences(torch):
    model = parse(
        "g (float s, float[N] e, seq(float[1]) l) => (float a, float[N] b, seq(float[1]) c) { a = Neg (s)  b = Neg (e)  c = Identity (l) }"
    )
    results = opscope.Session(model).run(
        {"s": torch.tensor(2.0, requires_grad=True), "e": torch.ones(0), "l": [torch.ones(1)]}
    )
    assert (results["a"].item(), results["a"].shape, results["b"].shape) == (-2, (), (0,))
    assert isinstance(results["c"][0], torch.Tensor)


@pytest.mark.parametrize("dtype", ["bool", "bfloat16", "float8_e4m3fn"])
def test_the_path_for_tensors_that_stay_on_a_device(dtype, torch, monkeypatch):
    """The binding code that CUDA tensors take, with the CPU as the device."""
    monkeypatch.setattr(OrtExecutable, "uses_gpu", True)
    x = torch.tensor([[1, 0, 2]]).to(getattr(torch, dtype)).T
    y = opscope.Session(through_float(dtype))._run_on_device({"x": x}, x.device)["y"]
    assert (y.dtype, y.float().tolist()) == (x.dtype, x.float().tolist())


@pytest.mark.parametrize("cpu_outputs", [False, True])
def test_cuda(cpu_outputs, torch):
    if not torch.cuda.is_available() or "CUDAExecutionProvider" not in onnxruntime.get_available_providers():
        pytest.skip("needs a GPU")
    session = opscope.Session(EXAMPLE, providers="cuda", cpu_outputs=cpu_outputs)
    logits = session.run({name: torch.from_numpy(array).cuda() for name, array in TOKENS.items()})["logits"]
    assert logits.is_cuda != cpu_outputs
    np.testing.assert_allclose(logits.cpu(), plain_run(EXAMPLE, TOKENS)["logits"], atol=1e-2)


def test_nvtx_ranges(monkeypatch):
    import nvtx

    marked, annotate = [], nvtx.annotate
    monkeypatch.setattr(nvtx, "annotate", lambda label: marked.append(label) or annotate(label))
    opscope.Session(EXAMPLE, nvtx=True).run(TOKENS)
    assert marked == ["opscope.Session.run"]


def test_empty_names_are_refused():
    for attempt in (
        lambda: opscope.Session(EXAMPLE, outputs=[""]),
        lambda: opscope.Session(EXAMPLE).run({"": 1, **TOKENS}),
    ):
        with pytest.raises(opscope.OpscopeError, match="cannot be empty"):
            attempt()
    model = parse("g (float x) => (float x) {}")
    model.graph.input.add()
    with pytest.raises(opscope.OpscopeError, match="empty name"):
        opscope.Session(model)


def test_a_rejected_model_is_saved(tmp_path, monkeypatch):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    with pytest.raises(opscope.OpscopeError, match=r"Mystery.* is not a registered") as caught:
        opscope.Session(parse("g (float x) => (float y) { y = local.Mystery (x) }"))
    copy = Path(re.search("saved at (.*)", str(caught.value))[1])
    assert tmp_path in copy.parents and onnx.load(copy).graph.node[0].op_type == "Mystery"


def test_a_weight_listed_as_an_input_can_be_overridden():
    session = opscope.Session(parse("g (float x, float w) => (float y) <float w = {2}> { y = Mul (x, w) }"))
    assert [session.run(feeds)["y"] for feeds in ({"x": 3}, {"x": 3, "w": 5}, {"x": 4})] == [6, 15, 8]


def test_an_ir_version_that_is_only_a_stamp():
    model = parse("g (float x) => (float y) { y = Neg (x) }")
    model.ir_version = 99
    assert opscope.Session(model).run({"x": 1})["y"] == -1


def test_outputs_outlive_the_session():
    y = opscope.Session(through_float("bfloat16")).run({"x": np.ones((300, 300), ml_dtypes.bfloat16)})["y"]
    opscope.Session(through_float("bfloat16")).run({"x": np.zeros((300, 300), ml_dtypes.bfloat16)})
    assert (y == 1).all()


def test_operator_cases_give_what_plain_onnx_runtime_gives():
    compared = 0
    for case in operator_cases()[::4]:
        feeds = dict(zip((info.name for info in case.model.graph.input), case.data_sets[0][0]))
        if not all(isinstance(held, np.ndarray) for held in feeds.values()) or re.search(
            "random|bernoulli|dropout", case.name
        ):
            continue
        try:
            expected = plain_run(case.model, feeds)
        except Exception:
            continue
        found = opscope.Session(case.model.SerializeToString(), optimization="disable").run(feeds)
        for name, held in expected.items():
            if isinstance(held, np.ndarray) and found[name].dtype == held.dtype:
                np.testing.assert_array_equal(found[name], held, case.name)
                compared += 1
    assert compared > 200
