"""Execution providers. OpenVINO's is a real second one that runs on a CPU."""

import json
import os
import subprocess
import sys

import onnxruntime
import pytest
from support import EXAMPLE, FAULTY, installed_apart, parse, save

import opscope
from opscope.runtime.onnx import providers

ONLY_FOR_THE_CPU = "g (float[3,3] x) => (float[] y) { y = Det(x) }"
FOR_BOTH = "g (float[3,3] x) => (float[] y) { a = Relu(x) b = Abs(a) c = Add(b, x) y = Det(c) }"


@pytest.fixture(scope="module")
def with_openvino(tmp_path_factory):
    """Runs Python with that build of ONNX Runtime in place of ours."""
    folder = installed_apart("onnxruntime-openvino==1.24.1", tmp_path_factory.mktemp("openvino"))
    variables = os.environ | {"PYTHONPATH": os.pathsep.join([str(folder), *sys.path])}

    def run(*words):
        command = [sys.executable, *map(str, words)]
        return subprocess.run(command, env=variables, capture_output=True, text=True, check=False)

    return run


@pytest.mark.real_models
class TestOpenVino:
    def test_each_providers_share_is_reported(self, with_openvino, tmp_path):
        model = save(parse(FOR_BOTH, 17), tmp_path / "m.onnx")
        for command, key in (("run", "backend"), ("time", "backend"), ("blame", "candidate_backend")):
            report = json.loads(
                with_openvino("-m", "opscope", command, model, "--providers", "openvino", "--json").stdout
            )
            assert report["provider_nodes"] == {"OpenVINO": 3, "CPU": 1}
            assert report[key].endswith("nodes: 3 on OpenVINO (75%), 1 on CPU (25%)")
            if command == "time":  # the profile says independently who ran what
                assert sorted("OpenVINO" in kernel["name"] for kernel in report["kernels"]) == [False, True]
                assert "inside which nothing is timed" in report["warnings"][0]

    def test_it_is_not_credited_with_the_cpus_work(self, with_openvino, tmp_path):
        model = save(parse(ONLY_FOR_THE_CPU, 17), tmp_path / "m.onnx")
        done = with_openvino("-m", "opscope", "blame", model, "--providers", "openvino")
        assert (done.returncode, done.stdout) == (2, "")
        assert "OpenVINO provider takes no node of this model, so all of it would run on CPU" in done.stderr

    def test_a_search_may_leave_parts_to_the_cpu(self, with_openvino, tmp_path):
        reference = save(parse(FOR_BOTH, 17), tmp_path / "a.onnx")
        candidate = save(parse(FOR_BOTH.replace("Add", "Sub"), 17), tmp_path / "b.onnx")
        done = with_openvino(
            "-m", "opscope", "blame", reference, candidate, "--providers", "openvino", "--json"
        )
        assert [culprit["ops"] for culprit in json.loads(done.stdout)["culprits"]] == [["Sub"]]

    def test_an_error_of_the_providers_own_is_found(self, with_openvino):
        """The search must run its parts on the provider too."""
        words = (
            "--providers",
            "openvino",
            "--provider-option",
            "precision=FP32",
            "--tolerance",
            "0",
            "--json",
        )
        report = json.loads(with_openvino("-m", "opscope", "blame", EXAMPLE, *words).stdout)
        assert not report["match"]  # its kernels round differently
        assert "LayerNormalization" in {op for culprit in report["culprits"] for op in culprit["ops"]}

    def test_options_reach_it(self, with_openvino, tmp_path):
        words = ("-m", "opscope", "run", EXAMPLE, "--providers", "openvino", "--provider-option")
        done = with_openvino(*words, "device_type=CPU", f"OpenVINO:cache_dir={tmp_path / 'a:b=c'}")
        assert "on OpenVINO device_type=CPU" in done.stdout
        assert list((tmp_path / "a:b=c").iterdir())
        done = with_openvino(*words, "colour=red")
        assert (
            done.stderr == "error: the OpenVINO provider did not start. Invalid OpenVINO EP option: colour\n"
        )

    def test_pairs_in_python(self, with_openvino):
        code = f"""if True:
            import opscope
            session = opscope.Session({str(EXAMPLE)!r}, providers=[("openvino", {{"device_type": "CPU"}}), "cpu"])
            print(session.provider_nodes["CPU"], session.run({{"input_ids": [[1]], "attention_mask": [[1]]}})["logits"].shape)
            opscope.Session({str(EXAMPLE)!r}, providers=("OpenVINOExecutionProvider", {{"device_type": "NPU"}}))"""
        done = with_openvino("-c", code)
        assert done.stdout == "0 (1, 3)\n"
        assert "OpenVINO provider did not start" in done.stderr

    def test_a_repro_keeps_the_options(self, with_openvino, tmp_path):
        words = (
            "--providers",
            "openvino",
            "--provider-option",
            "precision=FP32",
            "--save-repro",
            tmp_path / "r",
        )
        done = with_openvino("-m", "opscope", "blame", EXAMPLE, FAULTY, *words, "--json")
        assert "--provider-option openvino:precision=FP32" in json.loads(done.stdout)["repro_command"]


@pytest.mark.parametrize("command", ["run", "time", "blame", "repair"])
def test_a_first_provider_with_no_node_is_an_error(command, cli, tmp_path):
    """Azure's comes with ONNX Runtime, and has no kernels."""
    more = [FAULTY, "-o", tmp_path / "out.onnx"] if command == "repair" else []
    assert "Azure provider takes no node" in cli(command, EXAMPLE, *more, "--providers", "azure").error
    assert not list(tmp_path.iterdir())


def test_a_later_provider_may_have_none():
    session = opscope.Session(parse(FOR_BOTH), providers=["cpu", "azure"])
    assert session.provider_nodes == {"CPU": 4, "Azure": 0}
    assert opscope.Session(EXAMPLE).provider_nodes == {}
    with pytest.raises(opscope.OpscopeError, match="takes no node"):
        opscope.Session(EXAMPLE, providers="azure")


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["--provider-option", "a=1"], "has not been chosen"),
        (["--providers", "cpu", "--provider-option", "cuda:a=1"], "has not been chosen"),
        (["--providers", "cpu", "--provider-option", "a"], "KEY=VALUE"),
        (["--providers", "cpu", "--provider-option", "a=1"], "takes no options"),
    ],
)
def test_bad_options(words, message, cli):
    assert message in cli("run", EXAMPLE, *words).error


def test_missing_libraries_are_named(monkeypatch, cli):
    """The messages are those of onnxruntime-gpu 1.32 on a machine with neither CUDA nor TensorRT."""

    def refuse(*arguments, **options):
        raise RuntimeError(
            "pybind_state.cc:729 void Register(Options&) Please install TensorRT libraries as mentioned"
        )

    def preload():
        print("Failed to load libcublas.so.13: libcublas.so.13: cannot open shared object file")

    monkeypatch.setattr(onnxruntime, "get_available_providers", lambda: ["TensorrtExecutionProvider"])
    monkeypatch.setattr(onnxruntime, "InferenceSession", refuse)
    monkeypatch.setattr(onnxruntime, "preload_dlls", preload)
    monkeypatch.setattr(providers, "_preload_cuda", providers._preload_cuda.__wrapped__)
    error = cli("run", EXAMPLE, "--providers", "trt").error
    assert "TensorRT provider did not start. TensorRT's libraries are missing" in error
    assert "For libcublas.so.13: pip install" in error


def test_a_gpus_time_is_that_of_its_kernel_events(tmp_path):
    model = parse("g (float[2] x) => (float[2] y) { [first] a = Relu(x) [second] y = Neg(a) }")

    def node(name, op, start, provider):
        arguments = {"op_name": op, "provider": f"{provider}ExecutionProvider"}
        return {
            "cat": "Node",
            "name": f"{name}_kernel_time",
            "ts": start,
            "dur": 5,
            "tid": 1,
            "args": arguments,
        }

    def kernel(start, duration, **arguments):
        return {"cat": "Kernel", "name": "relu<float>", "ts": start, "dur": duration, "args": arguments}

    launches = [node("first", "Relu", 10, "CUDA"), node("second", "Neg", 20, "CPU")]
    events = [launches[0], kernel(15, 300), launches[1], kernel(315, 400, parent_name="first_kernel_time")]
    (tmp_path / "p.json").write_text(json.dumps(events))
    timing = opscope.time_model(model, load_profile=tmp_path / "p.json")
    assert {item.node: item.ms for item in timing.nodes} == {"first": 0.7, "second": 0.005}
    assert not any("launching" in warning for warning in timing.warnings)
    (tmp_path / "p.json").write_text(json.dumps(launches))
    assert "only that of launching" in opscope.time_model(model, load_profile=tmp_path / "p.json").warnings[0]
