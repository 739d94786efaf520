"""What could go wrong without a word: files that change, closed pipes, signals, and files that expand."""

import json
import os
import signal
import subprocess
import sys
import time

import numpy as np
import onnx
import pytest
from support import DATA, EXAMPLE, FAULT_FILES, FAULTY, needs_corpus, parse, with_weights

import opscope

OPSCOPE = [sys.executable, "-m", "opscope"]
ONES = {"x": np.ones(5000, np.float32)}


def save_with(factor, path, external=False, size=5000):
    model = with_weights(
        parse("g (float[N] x) => (float[N] y) { y = Mul(x, w) }"), w=np.full(size, factor, np.float32)
    )
    path.with_name("w.bin").write_bytes(b"")  # in place, as most programs save
    onnx.save(model, path, save_as_external_data=external, location="w.bin")
    return path


@pytest.mark.parametrize("external", [False, True])
@pytest.mark.parametrize("size", [5000, 1], ids=["the same size", "shorter"])
def test_a_session_goes_on_with_the_model_that_it_opened(external, size, tmp_path):
    path = save_with(2, tmp_path / "m.onnx", external)
    session = opscope.Session(path)
    save_with(3, path, external, size)
    assert set(session.run(ONES)["y"]) == {2}


@pytest.mark.parametrize("external", [False, True])
def test_a_command_refuses_a_file_that_is_saved_again_while_it_works(external, tmp_path):
    path = save_with(2, tmp_path / "m.onnx", external)
    model = opscope.load(path)
    view = opscope.view(model, load_inputs=[])

    def samples():
        yield from [ONES] * 100
        save_with(3, path, external, size=1)
        yield from [ONES] * 100

    for use in (
        lambda: opscope.blame(path, inputs=samples()),
        lambda: opscope.run(model, inputs=ONES),
        lambda: opscope.Session(model),
        lambda: opscope.time_model(model, inputs=ONES),
        lambda: view._site.answer("overlay", 2),
    ):
        with pytest.raises(opscope.OpscopeError, match="has changed since it was opened"):
            use()
    assert not opscope.check(model).ok


@pytest.mark.parametrize("redirect", ["| true", "2>&1 | true", ">&-", ">&- 2>&- <&-"])
@pytest.mark.parametrize(
    ("other", "status"), [(FAULTY, 1), (EXAMPLE, 0), ("absent.onnx", 2)], ids=str.split("differ same absent")
)
def test_a_closed_output_leaves_the_exit_status_as_it_is(redirect, other, status):
    line = [
        "bash",
        "-o",
        "pipefail",
        "-c",
        f'"$@" {redirect}',
        "-",
        *OPSCOPE,
        "diff",
        EXAMPLE,
        other,
        "--json",
    ]
    done = subprocess.run(line, capture_output=True, text=True, check=False)
    assert done.returncode == status and "Traceback" not in done.stderr


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_a_signal_leaves_no_temporary_folder(number, tmp_path):
    temporary = tmp_path / "tmp"
    temporary.mkdir()
    line = [
        *OPSCOPE,
        "reduce",
        EXAMPLE,
        "-o",
        tmp_path / "small.onnx",
        "--",
        "sh",
        "-c",
        "exec sleep 3 >/dev/null 2>&1",
        "{}",
    ]
    with subprocess.Popen(
        line, env={**os.environ, "TMPDIR": str(temporary)}, stderr=subprocess.PIPE
    ) as process:
        while not list(temporary.glob("opscope-*/*")) and process.poll() is None:
            time.sleep(0.02)
        process.send_signal(number)
        assert b"Traceback" not in process.communicate()[1]
    for _ in range(200):  # another process removes them
        time.sleep(0.02 * any(temporary.glob("opscope-*")))
    assert process.returncode in (130, -number) and not list(temporary.glob("opscope-*"))


@pytest.mark.parametrize(
    ("failure", "status"),
    [
        ("os.kill(os.getpid(), signal.SIGINT)", 130),
        (
            "try: os.kill(os.getpid(), signal.SIGINT)\n        except KeyboardInterrupt: raise ImportError",
            130,
        ),
        ("1 / 0", 2),
    ],
    ids=["Ctrl-C", "Ctrl-C in an extension module", "a bug"],
)
@pytest.mark.parametrize("module", ["argparse", "onnxruntime"])
def test_a_failure_during_the_imports_is_no_finding(failure, status, module):
    script = f"""import os, signal, sys
class Finder:
    def find_spec(self, name, *rest):
        if name != {module!r}: return
        {failure}
sys.meta_path.insert(0, Finder())
import opscope.__main__"""
    done = subprocess.run([sys.executable, "-c", script, "run", EXAMPLE], capture_output=True, check=False)
    assert (done.returncode, b"Traceback" in done.stderr) == (status, status == 2)


@needs_corpus
def test_functions_that_double_are_not_expanded(cli, tmp_path):
    path = FAULT_FILES / "doubling_functions.onnx"
    drawn = cli("view", path, "-o", tmp_path / "page.html")
    assert drawn.status == 0 and "500,000 nodes" in drawn.err
    assert (tmp_path / "page.html").stat().st_size < 10**6
    assert cli("inspect", path, "--shape-inference").status == 0
    assert cli("check", path, "--strict").status == 1
    for command in (["run"], ["time"], ["blame"], ["repair", "--to", "float16", "-o", tmp_path / "out.onnx"]):
        assert "500,000 nodes" in cli(*command, path).error


@pytest.mark.parametrize("size", [1.0, "1", "1.0", 1.5, "one", None, True])
def test_sizes_in_a_layer_file_that_a_program_has_rewritten(size, cli, tmp_path):
    document = json.loads((DATA / "seeds" / "trtexec.layers.json").read_text())
    document["Layers"][0]["Outputs"][0]["Dimensions"] = [size, 7]
    (tmp_path / "layers.json").write_text(json.dumps(document))
    if str(size) in ("1", "1.0"):
        assert opscope.load(tmp_path / "layers.json").graph.nodes[0].outputs[0].shape == (1, 7)
    else:
        assert "is no whole number" in cli("inspect", tmp_path / "layers.json").error


@pytest.mark.parametrize("depth", [150, 100_000])
def test_deeply_nested_json_gets_the_limit(depth, cli, tmp_path):
    (tmp_path / "layers.json").write_text(
        '{"Layers": [{"Name": "a", "Odd": ' + "[" * depth + "]" * depth + "}]}"
    )
    assert "limit is 100 levels" in cli("inspect", tmp_path / "layers.json").error
