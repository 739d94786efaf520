"""The guide in docs/edit.md, on the real model."""

import re
import shlex

import numpy as np
import pytest
from support import ROOT, from_hub, needs_tensorrt, plain_run


@needs_tensorrt
@pytest.mark.real_models
def test_kokoro_from_findings_to_engines(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    original = from_hub("onnx-community/Kokoro-82M-v1.0-ONNX", "onnx/model.onnx")
    (tmp_path / "kokoro.onnx").symlink_to(original)
    guide = (ROOT / "docs" / "edit.md").read_text(encoding="utf-8").partition("## Guide")[2]
    for command in re.findall(r"^opscope ((?:edit|extract|build) .*)", guide, re.MULTILINE):
        outcome = cli(*shlex.split(command))
        assert outcome.status == 0, outcome

    tokens = np.array([[0, 50, 83, 54, 156, 57, 135, 0]])
    feeds = {"input_ids": tokens, "style": np.full((1, 256), 0.01, np.float32), "speed": np.float32([1])}
    halves = plain_run(tmp_path / "decoder.onnx", feeds | plain_run(tmp_path / "encoder.onnx", feeds))
    np.testing.assert_array_equal(halves["waveform"], plain_run(original, feeds)["waveform"])
    assert len(list(tmp_path.glob("*.engine"))) == 2
    for path in tmp_path.iterdir():  # over 1 GB
        path.unlink()
