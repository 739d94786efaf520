"""Text reads the same however an editor or a shell saved it."""

import pytest
from fuzzing import SEEDS
from support import EXAMPLE, load_internal

from opscope.viewer.overlays.user import read_overlays

WAYS = {
    "BOM": lambda text: text.encode("utf-8-sig"),
    "CRLF": lambda text: text.replace("\n", "\r\n").encode(),
    "PowerShell": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    "big-endian UTF-16": lambda text: f"\ufeff{text}".encode("utf-16-be"),
    "UTF-16 without a BOM": lambda text: text.encode("utf-16-le"),
    "blank lines": lambda text: f"\n{text}\n".replace("\n", "\n \n").encode(),
    "no last newline": lambda text: text.rstrip().encode(),
}
BINARY = (".params", ".pt2", ".tflite")
NODE = "/encoder/layer.0/mlp/up/MatMul"


def model(cli, path):
    return cli("inspect", path, "--show", "attrs", "weights", "--json").json | {"file_size": None}


def inputs(cli, path):
    return cli("run", EXAMPLE, "--load-inputs", path, "--json").json["tensors"]


def overlay(cli, path):
    (found,) = read_overlays(load_internal(EXAMPLE), str(path), pytest.fail)
    return found.name, {node.name: held for node, held in found.values.items()}


TEXTS = {
    "in.json": (inputs, '{\n"input_ids": [[5, 6, 7]],\n"attention_mask": [[1, 1, 0]]\n}\n'),
    "ms.csv": (overlay, f"node,ms\n{NODE},1.5\n"),
    "ms.json": (overlay, f'{{\n"{NODE}": 1.5\n}}\n'),
} | {path.name: (model, path.read_text()) for path in SEEDS.iterdir() if path.suffix not in BINARY}


@pytest.mark.parametrize("name", sorted(TEXTS))
def test_every_way_of_saving_reads_the_same(name, cli, tmp_path):
    read, text = TEXTS[name]
    (path := tmp_path / name).write_bytes(text.encode())
    expected = read(cli, path)
    for way, saved in WAYS.items():
        path.write_bytes(saved(text))
        assert read(cli, path) == expected, way


def test_an_overlay_with_a_comment_is_not_taken_for_a_table(cli, tmp_path):
    (tmp_path / "ms.json").write_text(f'// times\n{{"{NODE}": 1,\n"b": 2}}')
    assert "not valid JSON" in cli("view", EXAMPLE, "--overlay", tmp_path / "ms.json", "-o", "-").error
