"""Ordinary mistakes get our error or a warning, and lose nothing."""

import json
import subprocess
import sys

import onnx
import pytest
from support import CORPUS, EXAMPLE, FAULTY, needs_corpus, needs_tensorrt, parse

import opscope


@pytest.mark.parametrize(
    "function, name, held",
    [
        ("blame", "seed", -1),
        ("blame", "fix", True),
        ("blame", "tolerance", "0.1"),
        ("blame", "top", 1.5),
        ("blame", "val_range", {"input_ids": 3}),
        ("blame", "val_range", (1, 0)),
        ("blame", "val_range", (0, float("inf"))),
        ("blame", "load_inputs", 3),
        ("time_model", "runs", float("nan")),
        ("time_model", "threads", "2"),
        ("check", "progress", True),
        ("summarize", "input_shapes", (1, 16)),
        ("view", "depth", -1),
        ("view", "overlays", {"logits": 1.5}),
        ("extract", "hops", "2"),
        ("extract", "load_inputs", "absent/path.npz"),
        ("load", "external_data_dir", 3),
        ("build_engine", "path", None),
    ],
)
def test_a_wrong_argument(function, name, held):
    with pytest.raises(opscope.OpscopeError, match=f"{name}|path"):
        getattr(opscope, function)(EXAMPLE, **{name: held})


def test_one_range_for_all_inputs():
    assert (
        opscope.blame(EXAMPLE, FAULTY, val_range=(1, 1)).error
        == opscope.blame(EXAMPLE, FAULTY, val_range={None: (1, 1)}).error
    )


def test_outputs_that_clash_or_are_no_files(cli, tmp_path):
    both = tmp_path / "both.html"
    assert "both name" in cli("blame", EXAMPLE, FAULTY, "--fix", "-o", both, "--report", both).error
    assert not both.exists()
    assert "name a file" in cli("extract", EXAMPLE, "-o", "-").error


def test_options_that_do_not_apply(cli):
    assert "--signature is ignored" in cli("inspect", EXAMPLE, "--signature", "predict").err
    assert "go with --target" in cli("check", EXAMPLE, "--plugins", "mine.so").error
    assert "goes with --fix" in cli("blame", EXAMPLE, FAULTY, "--max-restored", "3").error


def test_empty_outputs_prove_nothing(cli):
    assert "no values are compared" in cli("blame", EXAMPLE, FAULTY, "--input-shapes", "input_ids:0x4").err


def test_ignored_data_is_not_missing(cli, tmp_path):
    onnx.save(onnx.load(EXAMPLE), tmp_path / "m.onnx", save_as_external_data=True)
    (finding,) = cli("check", tmp_path / "m.onnx", "--ignore-external-data", "--json").json["findings"]
    assert finding["kind"] == "unchecked"


@needs_corpus
def test_a_truncated_keras_file_does_not_crash_the_exit(tmp_path):
    (tmp_path / "cut.h5").write_bytes((CORPUS / "tensorflow" / "mlperf_resnet8.h5").read_bytes()[:500_000])
    done = subprocess.run(
        [sys.executable, "-m", "opscope", "inspect", tmp_path / "cut.h5"], capture_output=True
    )
    assert done.returncode == 2 and b"truncated" in done.stderr


@needs_tensorrt
def test_engines_that_differ_in_their_profiles(cli, tmp_path):
    for batch in (2, 8):
        words = ["--min-shapes", "*:1x8", "--max-shapes", f"*:{batch}x8", "--compute-capability", "8.9"]
        assert cli("build", EXAMPLE, *words, "-o", tmp_path / str(batch)).status == 0
    result = opscope.diff(tmp_path / "2", tmp_path / "8")
    assert not result.equivalent
    assert (result.model[0].name, result.model[0].after) == ("0 of input_ids", "[1, 8] to [8, 8] to [8, 8]")


def test_shapes_to_generate_do_not_go_with_given_inputs():
    given = {"input_ids": [[1, 2]], "attention_mask": [[1, 1]]}
    with pytest.raises(opscope.OpscopeError, match="steer generated inputs"):
        opscope.time_model(EXAMPLE, inputs=given, input_shapes={"input_ids": (1, 16)})
    with pytest.raises(opscope.OpscopeError, match="`seed=` steer generated inputs"):
        opscope.time_model(EXAMPLE, inputs=given, seed=3)


def test_a_slice_never_replaces_a_named_file_of_inputs(cli, tmp_path):
    path = tmp_path / "ids.json"
    path.write_text("[[1, 2]]")
    done = cli("extract", EXAMPLE, "--load-inputs", f"input_ids={path}", "-o", path, "--force")
    assert "one of the inputs" in done.error
    assert path.read_text() == "[[1, 2]]"


@pytest.mark.parametrize("command", ["inspect", "check", "time"])
def test_the_viewers_options_mean_the_same_in_every_command(cli, command):
    assert "does not go with --json" in cli(command, EXAMPLE, "--port", "1", "--json").error
    refused = cli(command, EXAMPLE, "--report", "report.txt")
    assert "cannot tell what to write" in refused.error


@needs_corpus
@pytest.mark.parametrize("spelling", ["tensorrt", "trt"])
def test_only_onnx_is_displayed_as_tensorrt(cli, spelling):
    frozen = CORPUS / "tensorflow" / "gen_residual_frozen.pb"
    assert "needs an ONNX model" in cli("inspect", frozen, "--display-as", spelling).error


def test_no_option_is_ignored_in_silence(cli, tmp_path):
    assert (
        "ignored without --display-as" in cli("inspect", EXAMPLE, "--onnx-flags", "native_instancenorm").err
    )
    assert "--port" in cli("view", EXAMPLE, "-o", tmp_path / "v.html", "--port", "8123").error
    assert "--runs" in cli("time", EXAMPLE, "--load-profile", "p.json", "--runs", "5").error
    assert "an .npz archive" in cli("run", EXAMPLE, "--save-outputs", tmp_path / "o.json").err
    with pytest.raises(opscope.OpscopeError, match="`around=`"):
        opscope.extract(EXAMPLE, modules="classifier", hops=3)


@pytest.mark.parametrize("argument", ["nodes", "modules", "around"])
def test_an_empty_selection_is_not_the_whole_model(argument):
    with pytest.raises(opscope.OpscopeError, match=f"{argument} is empty"):
        opscope.extract(EXAMPLE, **{argument: []})


@pytest.mark.parametrize("command, output", [("inspect", "--report"), ("view", "-o")])
def test_shapes_that_contradict_their_symbol_are_pointed_out_once(command, output, cli, tmp_path):
    shapes = ["--input-shapes", "input_ids:1x8", "attention_mask:1x9"]
    said = cli(command, EXAMPLE, *shapes, output, tmp_path / "page.html").err
    assert said.count("sequence is 8 in 'input_ids' but 9 in 'attention_mask'") == 1


@needs_tensorrt
def test_the_model_after_a_builds_shapes(cli, tmp_path):
    shapes = ["--min-shapes", "*:1x1", "--max-shapes", "*:2x3"]
    built = cli("build", "-o", tmp_path / "m.engine", "--json", *shapes, EXAMPLE).json
    assert [row["max"] for row in built["profiles"]] == [[2, 3], [2, 3]]


def test_samples_of_which_only_one_overrides_a_weight(tmp_path):
    model = parse(
        "g (float[2] x, float[2] w) => (float[2] y) <float[2] w = {1, 2}> { a = Add(x, w) y = Neg(a) }"
    )
    samples = [{"x": [1, 2], "w": [3, 4]}, {"x": [1, 2]}]

    def fails(path, _):
        return any(node.op_type == "Neg" for node in onnx.load(path).graph.node)

    assert opscope.reduce(model, fails, tmp_path / "small.onnx", inputs=samples).ops == ["Neg"]


@pytest.mark.parametrize(
    "words",
    [
        [EXAMPLE, "--top", 1, FAULTY],
        ["--outputs", "logits", EXAMPLE, "--top", 1, FAULTY],
        [EXAMPLE, "--outputs", "logits", FAULTY],
    ],
)
def test_flags_between_two_models_keep_their_order(words, cli):
    result = json.loads(cli("blame", *words, "--json").out)
    assert (result["reference"], result["candidate"]) == (str(EXAMPLE), str(FAULTY))
    assert "unrecognized arguments: third" in cli("diff", EXAMPLE, "--all", FAULTY, "third").error


def test_an_option_for_reading_belongs_to_load():
    with pytest.raises(
        TypeError, match=r"summarize\(\) takes no `external_data_dir=`. Give that to opscope.load"
    ):
        opscope.summarize(EXAMPLE, external_data_dir=".")
    with pytest.raises(TypeError, match="typo"):
        opscope.load(opscope.load(EXAMPLE), typo=1)


def test_a_wrong_number_is_refused_in_the_callers_spelling(cli):
    assert "--memory-budget must be" in cli("blame", EXAMPLE, "--memory-budget", 0).error
    with pytest.raises(opscope.OpscopeError, match="`mask=` must be a name"):
        opscope.blame(EXAMPLE, mask=["attention_mask"])
