"""The repair command: its budget, its report, its files and its refusals."""

import json
import os

import numpy as np
import onnx
import onnxruntime
import pytest
from conversions import copied, four_bit
from repairing import floats, perceptron, samples_for, true_error, valid
from support import DATA, EXAMPLE, FAULTY, parse, save, with_weights

import opscope


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    reference = perceptron(21)
    save(reference, tmp_path / "float.onnx")
    save(four_bit(reference, []), tmp_path / "small.onnx")
    return tmp_path


def test_the_report_and_its_json(folder, cli):
    text = cli("repair", EXAMPLE, FAULTY, "-o", "out.onnx", "--report", "out.html")
    assert (text.status, text.out.split()[0]) == (0, "Repaired")
    assert "is transposed" in text.out
    assert "samples are generated" in text.err
    assert '"candidate"]' in (folder / "out.html").read_text()
    report = cli("repair", EXAMPLE, FAULTY, "-o", "out.onnx", "--force", "--json").json
    assert (report["match"], report["error"], report["file_size"]) == (True, 0, os.path.getsize("out.onnx"))
    assert [change["nodes"] for change in report["changes"]] == [
        ["/encoder/layer.2/attention/value/MatMul"],
        ["/encoder/layer.1/attention/Softmax"],
    ]
    assert report["candidate"]["error"] > 1
    assert min(report["latency_ms"], report["candidate"]["latency_ms"], report["reference"]["latency_ms"]) > 0


def test_a_sound_candidate_is_saved_as_it_is(folder, cli):
    outcome = cli("repair", "float.onnx", "small.onnx", "-o", "out.onnx", "--tolerance", 0.9)
    assert (outcome.status, outcome.out.startswith("Nothing to repair")) == (0, True)
    assert onnx.load("out.onnx").graph.node == onnx.load("small.onnx").graph.node


def test_a_model_equals_itself_exactly_though_the_optimizer_changes_its_last_digits(folder, cli):
    assert cli("repair", EXAMPLE, EXAMPLE, "-o", "out.onnx", "--tolerance", 0).status == 0


def test_a_size_limit_gives_the_best_model_within_it(folder, cli):
    limit = os.path.getsize("small.onnx") + 3500
    outcome = cli(
        "repair", "float.onnx", "small.onnx", "-o", "out.onnx", "--tolerance", 1e-4, "--max-size", limit
    )
    assert outcome.status == 1
    assert "times what is allowed" in outcome.out
    assert "--max-size" in outcome.out
    assert os.path.getsize("out.onnx") <= limit
    reference, samples = onnx.load("float.onnx"), samples_for(onnx.load("float.onnx"), 4)
    assert true_error(reference, valid("out.onnx"), samples) < true_error(
        reference, onnx.load("small.onnx"), samples
    )
    words = " ".join(
        cli("repair", "float.onnx", "small.onnx", "-o", "b.onnx", "--max-size", "1kB").out.split()
    )
    assert "and beyond the tolerance" in words and "does not shrink" in words


def test_a_time_limit_ends_the_search(folder):
    result = opscope.repair("float.onnx", "small.onnx", "out.onnx", time_limit=1e-6)
    assert (result.match, result.changes) == (False, [])
    assert "ran out of time" in result.notes[0]
    valid("out.onnx")


def test_progress_shows_the_best_model_so_far(folder):
    tasks = []
    opscope.repair("float.onnx", "small.onnx", "out.onnx", progress=lambda task, *_: tasks.append(task))
    assert any("Best so far: error" in task for task in tasks)


def test_a_fault_that_only_the_held_out_samples_show_is_not_passed(tmp_path):
    def model(top):
        return with_weights(parse("g (float[4] x) => (float[4] y) { y = Min(x, top) }"), top=np.float32(top))

    samples = [{"x": np.full(4, number, np.float32)} for number in (1, 200, 2, 3)]
    result = opscope.repair(model(100), model(90), tmp_path / "out.onnx", inputs=samples)
    assert (result.match, result.error, result.search_error) == (False, pytest.approx(0.1), 0)
    assert "lack something that the others have" in result.notes[0]


def test_a_fault_that_the_optimizer_hides_is_repaired(tmp_path):
    def model(training):
        text = "g (float[64] x) => (float[64] y) { a = Exp(x) d = Dropout(a, half, mode) y = Neg(d) }"
        return with_weights(parse(text), half=np.float32(0.5), mode=np.array(training))

    result = opscope.repair(model(False), model(True), tmp_path / "out.onnx")
    assert result.match
    assert (
        true_error(model(False), valid(tmp_path / "out.onnx"), [{"x": floats(0, 64)}], optimized=False) == 0
    )


def test_random_operators_get_the_same_values(tmp_path):
    def model(gain):
        text = "g (float[64] x) => (float[64] y) { n = RandomNormalLike(x) a = Mul(x, gain) y = Add(a, n) }"
        return with_weights(parse(text), gain=np.float32(gain))

    result = opscope.repair(model(1), model(2), tmp_path / "out.onnx")
    assert (result.match, [change.nodes for change in result.changes]) == (True, [["a"]])


def test_a_candidate_that_fails_is_said_to(tmp_path):
    def model(shape):
        return with_weights(
            parse("g (float[N,4] x) => (float[N,4] y) { y = Reshape(x, s) }"), s=np.int64(shape)
        )

    result = opscope.repair(model([-1, 4]), model([1, 4]), tmp_path / "out.onnx")
    assert not result.match
    assert "The candidate fails" in " ".join(result.notes)


def test_external_data_stays_external(folder):
    onnx.save(onnx.load(FAULTY), "faulty.onnx", save_as_external_data=True, location="faulty.data")
    result = opscope.repair(EXAMPLE, "faulty.onnx", "out.onnx", memory_budget=1)
    assert (result.match, result.file_size) == (
        True,
        os.path.getsize("out.onnx") + os.path.getsize("out.onnx.data"),
    )
    valid("out.onnx")


@pytest.mark.parametrize("task", ["Trying", "Running the candidate", "Writing"])
def test_an_interrupted_run_leaves_nothing(task, folder, monkeypatch):
    import tempfile

    def interrupt(doing, *_):
        if doing.startswith(task):
            raise KeyboardInterrupt

    monkeypatch.setattr(tempfile, "tempdir", str(folder))
    with pytest.raises(KeyboardInterrupt):
        opscope.repair("float.onnx", "small.onnx", "out.onnx", save_recipe="r.json", progress=interrupt)
    assert sorted(os.listdir()) == ["float.onnx", "small.onnx"]


def test_the_first_recipe_format_still_applies(tmp_path):
    assert opscope.repair(EXAMPLE, FAULTY, tmp_path / "out.onnx", recipe=DATA / "recipe_v1.json").error == 0


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["float.onnx"], "either a candidate"),
        (["float.onnx", "small.onnx", "--to", "float16"], "either a candidate"),
        (["float.onnx", "small.onnx", "--max-size", "0.001"], "have a unit"),
        (["float.onnx", "small.onnx", "--max-size", "big"], "have a unit"),
        (["float.onnx", "small.onnx", "--time-limit", "0"], "seconds above 0"),
        (["float.onnx", "small.onnx", "--save-recipe", "out.onnx"], "both name"),
        (["float.onnx", "small.onnx", "--save-recipe", "out.onnx.data"], "both name"),
        (["float.onnx", "small.onnx", "--save-recipe", "small.onnx", "--force"], "never overwritten"),
        (["float.onnx", "small.onnx", "--recipe", "float.onnx"], "cannot read the recipe"),
        (["float.onnx", "--recipe", DATA / "recipe_v1.json"], "needs two models"),
        (["float.onnx", "small.onnx", "--recipe", DATA / "recipe_v1.json"], "does not fit"),
        (["float.onnx", EXAMPLE], "input"),
    ],
)
def test_refusals(words, message, folder, cli):
    assert message in cli("repair", *words, "-o", "out.onnx").error
    assert not os.path.exists("out.onnx")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"opscope_recipe": 2}, "version 2"),
        ({"changes": [{"kind": "float_activation", "nodes": ["a"], "bound": [0, 1]}]}, "'bound' is unknown"),
        ({"changes": [{"kind": "float_activation", "nodes": ["a", "m"]}]}, "about one node"),
        ({"changes": {}}, "'changes' must hold"),
        ({"changes": [{"kind": "melt"}]}, "in change 1, the kind 'melt'"),
        ({"changes": [{"kind": "range", "nodes": ["a"]}]}, "'bounds' is missing"),
        ({"changes": [{"kind": "range", "nodes": ["a"], "bounds": [2, 1]}]}, "the lower first"),
        ({"changes": [{"kind": "float_activation", "nodes": "a"}]}, "'nodes' must hold names"),
        ({"changes": [{"kind": "float_activation", "nodes": ["a"]}]}, "quantizes no activation at 'a'"),
    ],
)
def test_a_damaged_recipe(change, message, folder, cli):
    (folder / "r.json").write_text(
        json.dumps({"opscope_recipe": 1, "changes": []} | change), encoding="utf-16"
    )
    assert message in cli("repair", "float.onnx", "small.onnx", "-o", "out.onnx", "--recipe", "r.json").error


def test_a_candidate_that_does_not_load(folder, cli):
    broken = copied(onnx.load("float.onnx"))
    broken.graph.node[1].op_type = "Rectify"
    assert (
        "rejects the candidate"
        in cli("repair", "float.onnx", save(broken, folder / "b.onnx"), "-o", "o.onnx").error
    )


@pytest.mark.parametrize(
    ("flags", "is_warned"), [([1, 1, 1, 1], True), ([0, 1, 1, 1], False), ([1, 0, 1, 1], False)]
)
def test_a_branch_that_no_sample_runs_is_named(flags, is_warned, tmp_path):
    model = parse("""g (float[4] x, bool c) => (float[4] y) { [choice] y = If(c)
        <then_branch = a () => (float[4] p) { p = Neg(x) }, else_branch = b () => (float[4] q) { q = Relu(x) }> }""")
    samples = [{"x": floats(0, 4), "c": np.array(bool(flag))} for flag in flags]
    result = opscope.repair(model, copied(model), tmp_path / "o.onnx", inputs=samples)
    assert any("no sample has run 'choice/else_branch'" in text for text in result.warnings) == is_warned


def test_a_sample_with_nan_is_named(folder):
    samples = samples_for(perceptron(), 8)
    samples[6]["x"][:] = np.nan
    result = opscope.repair("float.onnx", "small.onnx", "o.onnx", inputs=samples)
    assert not result.match
    assert "NaN or inf for sample 6" in result.notes[0]


def test_a_file_that_the_runtime_cannot_run_is_said_to_be(folder):
    result = opscope.repair("float.onnx", path="o.onnx", to="bfloat16", tolerance=0.1)
    with pytest.raises(Exception, match="NOT_IMPLEMENTED"):
        onnxruntime.InferenceSession("o.onnx")
    assert "no kernels for the saved file's types" in result.notes[0]
