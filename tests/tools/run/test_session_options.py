"""What a `Session` tells of itself, and ONNX Runtime's own options and sessions."""

import json
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
from support import EXAMPLE, parse, plain_run, with_weights

import opscope
from opscope.formats.onnx.types import DTYPES
from opscope.graph.types import ValueType
from opscope.runtime.onnx import ort_types

FEEDS = {"input_ids": np.array([[5, 6, 7]]), "attention_mask": np.ones((1, 3), np.int64)}
CONTAINERS = """g (seq(float[2]) s, optional(int64[3]) o, bfloat16[N,2] b, map(int64, float) m) => (seq(float[2]) t, bool h, bfloat16[N,2] c, float[1,2] v) {
    t = Identity(s) h = OptionalHasElement(o) c = Identity(b) v = ai.onnx.ml.DictVectorizer<int64_vocabulary=[1,2]>(m) }"""


@pytest.mark.parametrize("wrapped", [False, True])
@pytest.mark.parametrize("model", [onnx.load(EXAMPLE), parse(CONTAINERS)], ids=["tensors", "containers"])
def test_names_shapes_and_types_are_onnx_runtimes(model, wrapped):
    plain = onnxruntime.InferenceSession(model.SerializeToString())
    session = opscope.Session(plain if wrapped else model)
    for side, arguments in (("input", plain.get_inputs()), ("output", plain.get_outputs())):
        assert getattr(session, f"{side}_names") == [argument.name for argument in arguments]
        assert getattr(session, f"{side}_types") == [argument.type for argument in arguments]
        for shape, argument in zip(getattr(session, f"{side}_shapes"), arguments):
            assert (shape or []) == argument.shape or not argument.type.startswith("tensor")


def test_every_element_type_is_spelled_as_in_onnxs_schemas():
    (allowed,) = (item.allowed_type_strs for item in onnx.defs.get_schema("Constant").type_constraints)
    spelled = {ort_types.spell(ValueType(dtype)): dtype for dtype in DTYPES.values()}
    assert set(allowed) <= set(spelled)
    assert all(ort_types.parse(name).dtype == dtype for name, dtype in spelled.items())


def test_an_inner_tensors_type_is_inferred():
    session = opscope.Session(EXAMPLE, outputs="*layer.0*Softmax*", backend="reference")
    assert (session.output_shapes, session.output_types) == (
        [["batch", 4, "sequence", "sequence"]],
        ["tensor(float)"],
    )


def test_a_wrapped_session_checks_inputs_and_takes_weights():
    model = with_weights(
        parse("g (float[N] x, float[1] w) => (float[N] y, float[N] z) { y = Mul(x, w) z = Neg(x) }"),
        w=np.float32([2]),
    )
    plain = onnxruntime.InferenceSession(model.SerializeToString())
    session = opscope.Session(plain, outputs="y")
    assert {name: array.tolist() for name, array in session.run({"x": [1, 2]}).items()} == {"y": [2, 4]}
    assert session.run({"x": [1, 2], "w": [3]})["y"].tolist() == [3, 6]
    with pytest.raises(opscope.OpscopeError, match="no value for input 'x'"):
        session.run({})
    with pytest.raises(opscope.OpscopeError, match="no output 'inner'"):
        opscope.Session(plain, outputs="inner")
    with pytest.raises(opscope.OpscopeError, match="already set up"):
        opscope.Session(plain, threads=1)


def test_a_wrapped_session_answers_torch_in_kind():
    torch = pytest.importorskip("torch")
    session = opscope.Session(onnxruntime.InferenceSession(EXAMPLE))
    logits = session.run({name: torch.from_numpy(array) for name, array in FEEDS.items()})["logits"]
    assert np.allclose(logits.numpy(), plain_run(EXAMPLE, FEEDS)["logits"], atol=1e-5)


def test_the_users_options_are_used_and_stay_usable(tmp_path):
    options = onnxruntime.SessionOptions()
    options.add_free_dimension_override_by_name("batch", 2)
    session = opscope.Session(EXAMPLE, session_options=options)
    assert session.run({name: np.tile(array, (2, 1)) for name, array in FEEDS.items()})["logits"].shape == (
        2,
        3,
    )
    with pytest.raises(opscope.OpscopeError, match="Expected: 2"):
        session.run(FEEDS)
    with pytest.raises(RuntimeError):
        options.get_session_config_entry("session.model_external_initializers_file_folder_path")


def test_a_profile_and_the_optimized_model(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    session = opscope.Session(
        EXAMPLE, optimization="extended", enable_profiling=True, optimized_model_filepath="o.onnx"
    )
    logits = session.run(FEEDS)["logits"]
    with pytest.raises(
        opscope.OpscopeError, match="Gather"
    ):  # tracing it compiles parts, which must write nothing
        session.run(FEEDS | {"input_ids": [[5, 6, 999]]})
    profile = session.end_profiling()
    assert {path.name for path in tmp_path.iterdir()} == {profile, "o.onnx", "o.onnx.data"}
    assert any(event["name"] == "model_run" for event in json.loads(Path(profile).read_text()))
    assert opscope.time_model(EXAMPLE, load_profile=profile).nodes
    assert np.allclose(onnxruntime.InferenceSession("o.onnx").run(None, FEEDS)[0], logits, atol=1e-5)
    assert "com.microsoft" in {node.domain for node in onnx.load("o.onnx").graph.node}


def test_log_levels(capfd):
    opscope.Session(EXAMPLE)
    assert capfd.readouterr().err == ""
    opscope.Session(EXAMPLE, log_severity_level=1, log_verbosity_level=1)
    assert "Initializing session" in capfd.readouterr().err


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"session_options": {}}, "must be an onnxruntime.SessionOptions"),
        ({"session_options": onnxruntime.SessionOptions(), "threads": 1}, "on that object"),
        ({"optimized_model_filepath": EXAMPLE}, "never overwritten"),
        ({"log_severity_level": 9}, "from 0"),
        ({"backend": "reference", "enable_profiling": True}, "ONNX Runtime only"),
        ({"providers": [("cpu", 1)]}, "a name or a pair"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises(opscope.OpscopeError, match=message):
        opscope.Session(EXAMPLE, **options)


def test_there_is_no_profile_unless_asked():
    with pytest.raises(opscope.OpscopeError, match="records no profile"):
        opscope.Session(EXAMPLE).end_profiling()
