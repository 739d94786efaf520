"""`opscope reduce`."""

import signal
import subprocess
import sys

import numpy as np
import onnx
import pytest
from edits import with_bernoulli
from support import EXAMPLE, HELPERS, minilm, needs_tensorrt, parse, plain_run, save, with_weights

import opscope

SOFTMAX, QUERY = "/encoder/layer.2/attention/Softmax", "/encoder/layer.0/attention/query/MatMul"
SAMPLES = [{"input_ids": np.arange(n)[None] + 3, "attention_mask": np.ones((1, n), int)} for n in (5, 7)]


def holds(*names):
    def fails(path, samples):
        onnx.checker.check_model(path, full_check=True)
        return set(names) <= {node.name for node in onnx.load(path).graph.node}

    return fails


def script(body):
    return [
        "--",
        sys.executable,
        "-S",
        "-c",
        f"import os, sys, time; m = open(sys.argv[1], 'rb').read(); {body}",
        "{}",
    ]


def test_real_activations_are_frozen_for_every_sample(tmp_path):
    result = opscope.reduce(EXAMPLE, holds(SOFTMAX), tmp_path / "out.onnx", inputs=SAMPLES)
    small = onnx.load(result.path)
    (given,), (output,) = small.graph.input, small.graph.output
    assert (result.nodes, result.runs <= 12) == ([SOFTMAX], True)
    for number, sample in enumerate(SAMPLES):
        saved = np.load(tmp_path / "out.inputs.npz")[f"sample.{number}/{given.name}"]
        expected = plain_run(EXAMPLE, sample, [output.name])[output.name]
        np.testing.assert_allclose(plain_run(small, {given.name: saved})[output.name], expected, atol=1e-6)


def test_all_between_two_needed_nodes_goes(tmp_path):
    assert opscope.reduce(EXAMPLE, holds(QUERY, SOFTMAX), tmp_path / "out.onnx").nodes == [QUERY, SOFTMAX]


def test_shape_arithmetic_becomes_a_constant_unless_open_sizes_matter(tmp_path):
    model = with_weights(
        parse("g (float[N,4] x) => (float[N,4] y) { s = Shape(x)  r = Relu(x)  y = Reshape(r, s) }")
    )
    opscope.reduce(model, holds("y"), tmp_path / "a.onnx", input_shapes="x:3x4")
    graph = onnx.load(tmp_path / "a.onnx").graph
    assert [onnx.numpy_helper.to_array(tensor).tolist() for tensor in graph.initializer] == [[3, 4]]

    def when_open(path, samples):
        return holds("y")(path, samples) and "dim_param" in str(onnx.load(path).graph.input)

    assert opscope.reduce(model, when_open, tmp_path / "b.onnx").nodes == ["y"]


def test_a_failure_that_depends_on_the_values(tmp_path):
    model = with_weights(
        parse("g (float[3] x) => (float[3] y) { a = Abs(x)  n = Neg(a)  l = Log(n)  y = Tanh(l) }")
    )

    def makes_nan(path, samples):
        clean = not any(np.isnan(held).any() for held in samples[0].values())
        return clean and any(np.isnan(held).any() for held in plain_run(onnx.load(path), samples[0]).values())

    assert opscope.reduce(model, makes_nan, tmp_path / "out.onnx").nodes == ["l"]


@pytest.mark.parametrize("op", ["Erf", "Sin"])
def test_into_a_branch_and_a_loop(op, tmp_path):
    model = parse("""g (float[2] x, bool c) => (float[2] y) {
        a = Relu(x)
        i = If(c) <then_branch = t () => (float[2] p) { p = Neg(a) }, else_branch = e () => (float[2] q) { n = Abs(a)  q = Erf(n) }>
        y = Loop(trips, c, i) <body = b (int64 k, bool go, float[2] h) => (bool on, float[2] r) { on = Identity(go)  s = Sin(h)  r = Add(s, a) }>
    }""")
    with_weights(model, trips=np.int64(2))
    sample = {"x": np.ones(2, "f"), "c": np.array(True)}
    result = opscope.reduce(
        model,
        lambda path, _: holds()(path, _) and op in str(onnx.load(path)),
        tmp_path / "o.onnx",
        inputs=sample,
    )
    assert result.ops == [op]


def test_behind_a_node_that_nothing_can_run(tmp_path):
    model = with_weights(
        parse("g (float[2] x) => (float[2] y) <float[2] u> { u = local.Odd(x)  r = Relu(u)  y = Neg(r) }")
    )
    result = opscope.reduce(model, holds("y"), tmp_path / "out.onnx")
    assert result.nodes == ["y"] and "made up" in result.warnings[0]


@pytest.mark.parametrize(
    ("options", "body", "failure"),
    [
        ([], "sys.exit(3 if b'Softmax\"' in m or b'\\x07Softmax' in m else 4)", "exit status 3"),
        (
            ["--fail-regex", "no S.*x"],
            "print('no Softmax' if b'\\x07Softmax' in m else 'other'); sys.exit(1)",
            "exit status 1: no Softmax",
        ),
        ([], "b'\\x07Softmax' in m and os.kill(os.getpid(), 9)", "signal SIGKILL"),
        (["--timeout", "0.7"], "b'\\x07Softmax' in m and time.sleep(60)", "no end within 0.7 s"),
    ],
)
def test_the_command_must_fail_in_the_same_way(options, body, failure, cli, tmp_path):
    result = cli("reduce", EXAMPLE, "-o", tmp_path / "a b; c.onnx", "--json", *options, *script(body)).json
    assert (result["ops"], result["failure"]) == (["Softmax"], failure)


def test_refusals(cli, tmp_path):
    start = ["reduce", EXAMPLE, "-o", tmp_path / "out.onnx"]
    assert "does not fail" in cli(*start, *script("pass")).error
    assert "does not print 'boom'" in cli(*start, "--fail-regex", "boom", *script("1/0")).error
    assert "needs {}" in cli(*start, "--", "false").error
    assert "name the command" in cli(*start).error
    assert "without a shell" in cli(*start, "--", "cat {} | wc").error
    assert "regular expression" in cli(*start, "--fail-regex", "(", *script("pass")).error
    assert list(tmp_path.iterdir()) == []
    assert "never overwritten" in cli("reduce", EXAMPLE, "-o", EXAMPLE, "--force", *script("1/0")).error


def test_ctrl_c_leaves_the_best_so_far(tmp_path):
    body = f"len(m) < {EXAMPLE.stat().st_size // 2} and (os.kill(os.getppid(), 2), time.sleep(60)); 1/0"
    words = [sys.executable, "-m", "opscope", "reduce", EXAMPLE, "-o", "out.onnx", *script(body)]
    done = subprocess.run(
        words,
        cwd=tmp_path,
        capture_output=True,
        text=True,
        timeout=50,
        preexec_fn=lambda: signal.signal(2, signal.SIG_DFL),
    )
    assert (done.returncode, "interrupted" in done.stdout) == (130, True), done.stderr
    assert len(onnx.load(tmp_path / "out.onnx").graph.node) < 100
    assert plain_run(tmp_path / "out.onnx", dict(np.load(tmp_path / "out.inputs.npz")))


@needs_tensorrt
@pytest.mark.real_models
def test_an_operator_that_tensorrt_rejects_in_minilm(cli, tmp_path):
    model = with_bernoulli(onnx.load(minilm()), "/encoder/layer.3/attention/self/Softmax")
    words = [
        "-o",
        tmp_path / "out.onnx",
        "--json",
        "--",
        sys.executable,
        HELPERS / "parse_with_tensorrt.py",
        "{}",
    ]
    reduced = cli("reduce", save(model, tmp_path / "in.onnx"), *words).json
    assert reduced["nodes"] == ["planted"] and reduced["runs"] <= 30, reduced
    assert len(onnx.load(tmp_path / "out.onnx").graph.node) == 1
