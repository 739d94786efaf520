"""A command line of `polygraphy inspect model` works with only the command changed, or says what to do."""

import re
import subprocess
import sys

import pytest
from support import EXAMPLE, load_internal, needs_tensorrt, parse, save

from opscope.cli.main import build_parser
from opscope.formats.tensorrt import bindings

NETWORK = ("inspect", "model", EXAMPLE, "--display-as", "trt")


@pytest.fixture(autouse=True)
def quiet_log(monkeypatch):
    monkeypatch.setattr(bindings.log_settings, "verbosity", 0)


def test_every_flag_in_polygraphys_help_is_known_and_the_rare_ones_stay_out_of_ours():
    pytest.importorskip("polygraphy")
    code = "import sys; from polygraphy.tools import main; sys.argv = 'polygraphy inspect model -h'.split(); main()"
    theirs = subprocess.check_output([sys.executable, "-c", code], text=True)
    lines = re.findall(r"^  (-.*?)(?:  |$)", theirs, re.MULTILINE)
    flags = {flag for line in lines for flag in re.findall(r"(?:^|, )(--?[\w-]+)", line)}
    parser = build_parser("inspect")._actions[-1].choices["inspect"]
    assert len(flags) > 40
    assert flags <= set(parser._option_string_actions)
    assert not re.search("--mark-debug|--ckpt|--silent|--load-runtime", parser.format_help())


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["--fp-to-fp16"], "opscope repair MODEL --to float16"),
        (["--log-file", "log"], "redirect"),
        (["--log-format", "timestamp"], "--json"),
        (["--verbosity", "loud"], "unknown verbosity"),
        (["--model-type", "uff"], "Convert it to ONNX"),
        (["--model-type", "engine"], "neither a TensorRT engine"),
        (["--model-type", "frozen"], "not a TensorFlow graph"),
    ],
)
def test_refusals_say_what_to_do(words, message, cli):
    assert message in cli("inspect", "model", EXAMPLE, *words).error


def test_flags_without_effect_say_so_unless_quiet(cli):
    words = ("inspect", "model", EXAMPLE, "--freeze-graph", "--mark-debug", "logits", "--strongly-typed")
    outcome = cli(*words)
    assert (outcome.status, outcome.err.count("warning:")) == (0, 3)
    for quiet in (["-q"], ["--verbosity", "error", "backend/trt:critical"]):
        assert (cli(*words, *quiet).err, cli(*words, *quiet).out) == ("", outcome.out)
    assert (cli(*words, "--silent").out, cli(*words).err) == ("", outcome.err)


def test_no_colors(cli, monkeypatch):
    monkeypatch.setenv("FORCE_COLOR", "1")
    assert "\x1b" not in cli("inspect", EXAMPLE, "--log-format", "no-colors").out
    assert "\x1b" in cli("inspect", EXAMPLE).out


@needs_tensorrt
class TestNetworks:
    def test_verbose_shows_tensorrts_log(self, cli):
        assert cli(*NETWORK).err == ""
        assert "TensorRT: " in cli(*NETWORK, "-vv").err

    def test_formats_and_debug_tensors(self, cli):
        inner = "/embeddings/Add_output_0"
        formats = (
            "--all-tensor-formats",
            "linear,",
            "chw4",
            "--tensor-formats",
            "logits:[hwc8]",
            "input_ids:[LINEAR]",
        )
        report = cli(
            *NETWORK, *formats, "--mark-debug", inner, "--mark-unfused-tensors-as-debug-tensors", "--json"
        ).json
        assert report["facts"]["debug_tensors"] == inner
        assert {row["tensor"]: row["format"] for row in report["tables"]["formats"]} == {
            "attention_mask": "LINEAR, CHW4",
            "logits": "HWC8",
        }

    @pytest.mark.parametrize(
        ("words", "message"),
        [
            (["--layer-precisions", "/classifier/Add:float16"], "keeps the model's own types"),
            (["--all-tensor-datatypes", "float16"], "keeps the model's own types"),
            (["--tensor-dtypes", "logits"], "NAME:VALUE"),
            (["--tensor-formats", "logits:[round]"], "unknown format 'round'"),
            (["--mark-debug", "absent"], "nothing by the name 'absent'"),
        ],
    )
    def test_what_does_not_apply(self, words, message, cli):
        assert message in cli(*NETWORK, *words).error

    def test_parser_flags(self, cli, tmp_path):
        model = parse(
            "g (float[1,2,4,4] x) => (float[1,2,4,4] y) <float[2] s = {1, 1}> { y = InstanceNormalization(x, s, s) }"
        )
        words = ("inspect", save(model, tmp_path / "m.onnx"), "--convert-to", "trt", "--strongly-typed")
        assert (
            "NORMALIZATION"
            in cli(*words, "--enable-uint8-asymmetric-quantization-dla", "--json").json["op_counts"]
        )
        for is_cleared in (False, True):
            *_, parser = load_internal(words[1], display_as="trt", plugin_instancenorm=is_cleared).origin
            assert parser.get_flag(bindings.load_tensorrt().OnnxParserFlag.NATIVE_INSTANCENORM) != is_cleared

    def test_decomposable_attentions(self, cli, tmp_path):
        script = tmp_path / "net.py"
        script.write_text(
            "import tensorrt_rtx as trt\nLOG = trt.Logger()\ndef make():\n"
            "    builder = trt.Builder(LOG)\n    network = builder.create_network()\n"
            "    x = network.add_input('x', trt.float16, (1, 2, 8, 16))\n"
            "    network.mark_output(network.add_attention(x, x, x, trt.AttentionNormalizationOp.SOFTMAX, False).get_output(0))\n"
            "    return builder, network\n"
        )
        words = ("inspect", "model", f"{script}:make", "--show", "layers", "attrs")
        assert "decomposable = false" in cli(*words).out.lower()
        assert "decomposable = true" in cli(*words, "--decomposable-attentions").out.lower()

    def test_scripts_name_their_function_and_import_their_neighbours(self, cli, tmp_path):
        (tmp_path / "neighbour_of_edit.py").write_text("NAME = 'scores'")
        (tmp_path / "edit.py").write_text(
            "def postprocess(network):\n    from neighbour_of_edit import NAME\n    network.get_output(0).name = NAME\n"
            "def again(network):\n    network.get_output(0).name += '!'\n"
        )
        report = cli(
            *NETWORK, "--trt-npps", tmp_path / "edit.py", f"{tmp_path / 'edit.py'}:again", "--json"
        ).json
        assert report["outputs"][0]["name"] == "scores!"
        assert "It has: postprocess, again" in cli("inspect", f"{tmp_path / 'edit.py'}:load").error
        assert (
            "no such file" in cli("run", f"{tmp_path / 'edit.py'}:again").error.lower()
        )  # only some commands run scripts
