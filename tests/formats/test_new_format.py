"""A new format is one folder and one line. This one is a folder, and starts like a format that is refused."""

import sys

import pytest
from support import EXAMPLE

import opscope
from opscope.formats.registry import FORMATS

INIT = """
import os
from opscope.formats.format import Format, ReadOption

def main_file(path):
    inside = os.path.join(path, "graph.chain")
    return inside if os.path.isfile(inside) else None

FORMAT = Format(
    titles={"chain": "Chain of operators"},
    options=[ReadOption("first_ops", "N", "read only so many")],
    has_magic_bytes=True,
    locate=main_file,
    conversion_advice="Ask its maker",
)
"""
READER = """
from opscope.graph.linking import link
from opscope.graph.model import Dialect, Graph, Model, Node, Value

def sniff(source, head):
    return head.startswith(b"GGUF chain ")

def read(source, head, options):
    graph = Graph("main", Dialect(), None)
    value = Value("x", graph)
    graph.inputs.append(value)
    for number, op in enumerate(head.decode().split()[2:][: int(options.get("first_ops", 99))]):
        node = Node(number, f"n{number}", op, "", "math", graph, None, inputs=[value])
        value = Value(f"t{number}", graph, node)
        node.outputs = [value]
        graph.nodes.append(node)
    graph.outputs.append(value)
    return Model("chain", link(graph), path=source.name)

def read_object(live, options):
    return None
"""


@pytest.fixture
def model(tmp_path, monkeypatch):
    package = tmp_path / "chain_format"
    package.mkdir()
    (package / "__init__.py").write_text(INIT)
    (package / "reader.py").write_text(READER)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setitem(FORMATS, "chain", "chain_format")
    (tmp_path / "model").mkdir()
    (tmp_path / "model" / "graph.chain").write_text("GGUF chain Neg Abs Exp")
    yield tmp_path / "model"
    for name in ("chain_format", "chain_format.reader"):
        sys.modules.pop(name, None)


def test_the_commands_read_it(model, cli):
    assert "Chain of operators" in cli("inspect", model).out
    assert "Abs" in cli("view", model / "graph.chain", "-o", "-").out
    assert cli("diff", model, model).status == 0
    assert "not a chain one. Ask its maker" in cli("run", model).error


def test_its_option_is_a_flag_and_a_keyword(model, cli):
    assert cli("inspect", model, "--first-ops", 2, "--json").json["op_counts"] == {"Neg": 1, "Abs": 1}
    assert cli("diff", model, model, "--first-ops", 1, "--json").json["unchanged"] == 1
    assert [node.op for node in opscope.load(model, first_ops=1).graph.nodes] == ["Neg"]
    assert "--first-ops is ignored, as it is only for chain" in cli("inspect", EXAMPLE, "--first-ops", 1).err
    with pytest.raises(TypeError, match="first_opps"):
        opscope.load(model, first_opps=1)


def test_other_files_and_folders_are_refused_as_before(model, cli, tmp_path):
    (tmp_path / "real.gz").write_bytes(b"\x1f\x8b\x08" + bytes(20))
    assert "gzip" in cli("inspect", tmp_path / "real.gz").error
    assert "is a folder" in cli("inspect", tmp_path).error
