"""The viewer's server, its files, and the overlays that it reads."""

import http.client
import json
import signal
import subprocess
import sys
from urllib.parse import urlsplit
from xml.etree import ElementTree

import numpy as np
import pytest
from support import CORPUS, EXAMPLE, FAULTY, TRICKY, each_corpus_model, load_internal, needs_corpus, parse

import opscope
from opscope.viewer.overlays.user import read_overlays


def test_the_server_guards_its_page_and_stops_cleanly():
    command = [sys.executable, "-m", "opscope", "view", EXAMPLE, "--no-browser"]
    interruptible = lambda: signal.signal(signal.SIGINT, signal.default_int_handler)  # noqa: E731
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True, preexec_fn=interruptible
    ) as process:
        try:
            url = urlsplit(process.stdout.readline().strip())

            def status(path, host=url.netloc, body=None):
                connection = http.client.HTTPConnection(url.hostname, url.port, timeout=30)
                connection.request("POST" if body else "GET", path, body, {"Host": host})
                return connection.getresponse().status

            assert url.hostname == "127.0.0.1" and len(url.path) > 20
            assert (
                status(url.path) == status(url.path, "localhost:9999") == status(f"{url.path}detail/5") == 200
            )
            assert (
                status("/")
                == status("/wrong/")
                == status(url.path, "rebound.example")
                == status(url.path, "")
                == 403
            )
            for route in ("../../etc/passwd", "static/main.js", "detail/-1", "detail/99999", "weight/x"):
                assert status(url.path + route) == 404
            assert [status(f"{url.path}slice", body=body) for body in ("x", "99999", " ", "5")] == [
                404,
                422,
                422,
                200,
            ]
        finally:
            process.send_signal(signal.SIGINT)
        assert (process.wait(10), process.stderr.read()) == (0, "")


def test_the_first_page_imports_nothing_that_only_a_download_needs():
    script = "import sys, opscope; opscope.view(sys.argv[1])._site.page(); print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", script, EXAMPLE], text=True).split()
    assert "opscope.viewer.page" in modules
    assert not {"opscope.onnx_edit", "onnx", "numpy", "sympy"} & set(modules)


def svg_text(path):
    return [element.text for element in ElementTree.parse(path).iter("{http://www.w3.org/2000/svg}text")]


@each_corpus_model
def test_every_corpus_model_as_svg_and_text(path, cli, tmp_path):
    assert cli("view", path, "-o", tmp_path / "m.svg").status == 0
    assert svg_text(tmp_path / "m.svg")
    assert "output" in cli("view", path, "-o", "-", "--depth", "99").out


@pytest.mark.parametrize(
    ("suffix", "start"), [("png", b"\x89PNG"), ("pdf", b"%PDF"), ("dot", b"digraph"), ("html", b"<!doctype")]
)
def test_files(suffix, start, cli, tmp_path):
    path = tmp_path / f"m.{suffix}"
    assert cli("view", EXAMPLE, "-o", path).status == 0
    assert path.read_bytes().startswith(start)
    assert "--force" in cli("view", EXAMPLE, "-o", path).error


def test_depth_and_selections(cli, tmp_path):
    cli("view", EXAMPLE, "--module", "layer.1/mlp", "--depth", "9", "-o", tmp_path / "m.svg")
    texts = svg_text(tmp_path / "m.svg")
    assert (texts.count("MatMul"), texts.count("Gelu"), texts.count("Softmax")) == (2, 1, 0)
    assert [line.split()[0] for line in cli("view", EXAMPLE, "-o", "-", "--depth", "1").out.splitlines()] == [
        "input_ids", "attention_mask", "embeddings", "mask", "encoder/layer.0-3", "classifier", "logits"
    ]  # fmt: skip


@needs_corpus
def test_a_selection_inside_a_loop(cli):
    out = cli("view", TRICKY / "nested_capture.onnx", "--outputs", "gated", "-o", "-", "--depth", "9").out
    assert [out.count(op) for op in ("Sigmoid", "Mul", "Add", "Loop")] == [1, 2, 0, 0]


@needs_corpus
def test_odd_names_stay_text(cli, tmp_path):
    path = TRICKY / "odd_names.onnx"
    cli("view", path, "-o", tmp_path / "m.svg")
    for shown in (svg_text(tmp_path / "m.svg"), cli("view", path, "-o", "-").out):
        assert '<b>score</b> & "rank" [0]' in shown and "größe (m²)" in shown
    model = parse("g (float x) => (float x) {}")
    model.graph.input[0].name = model.graph.output[0].name = 'a\\N\\"];&amp;\x1b'
    opscope.view(model).save(tmp_path / "evil.svg")
    assert 'a\\N\\"];&amp;\\x1b' in svg_text(tmp_path / "evil.svg")


def test_a_saved_page_has_no_weight_values(tmp_path):
    model = parse(
        "g (float[2] x) => (float[2] y) <float[2] w = {0.7311, 2}> { k = Constant <value = float[2] {0.4242, 1}> ()  y = Sum (x, w, k) }"
    )
    opscope.view(model).save(tmp_path / "m.html")
    page = (tmp_path / "m.html").read_text(encoding="utf-8")
    assert '"Sum"' in page and "0.7311" not in page and "0.4242" not in page


def test_inspect_leads_here(cli, tmp_path):
    assert "Operators" in cli("inspect", "model", EXAMPLE, "--save-visual", tmp_path / "m.html").out
    assert "tiny_transformer.onnx" in (tmp_path / "m.html").read_text(encoding="utf-8")


def test_bad_usage(cli, tmp_path, monkeypatch):
    assert "End it in .html" in cli("view", EXAMPLE, "-o", tmp_path / "m.jpg").error
    assert "cannot listen" in cli("view", EXAMPLE, "--port", "99999").error
    monkeypatch.setitem(sys.modules, "pygraphviz", None)
    assert "pip install pygraphviz" in cli("view", EXAMPLE, "-o", tmp_path / "m.svg").error
    with pytest.raises(opscope.OpscopeError, match="not a colour"):
        opscope.view(EXAMPLE, style=lambda node: {"color": '"];'})


MODEL = parse('g (float x) => (float z) { ["a,1"] y = Neg (x)  [b] z = Abs (y) }')


def read(tmp_path, text, encoding="utf-8"):
    (tmp_path / "ms.txt").write_bytes(text.encode(encoding))
    warnings = []
    overlays = read_overlays(load_internal(MODEL), str(tmp_path / "ms.txt"), warnings.append)
    return {
        overlay.name: {node.name: held for node, held in overlay.values.items()} for overlay in overlays
    }, warnings


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize(
    "text",
    [
        '{"a,1": 1.5, "b": 2}',
        '{"ms": {"y": 1.5, "Abs#1": "2"}}',
        '[{"node": "a,1", "ms": 1.5, "op": "Neg"}, {"name": "b", "ms": 2}]',
        '"a,1",1.5\nb,2',
        'My timings\r\n\r\nnode,op,ms\r\n"a,1",Neg, 1.5\r\n,,\r\nb,Abs,2\r\n',
        "node;ms\na,1;1,5\nb;2\n",
        "node;ms\n;milliseconds\na,1;1,5\nb;2\n",
        "a,1\t1.5\nb\t2\n",
        ',0,1\n0,"a,1",1.5\n1,b,2\n',
        '0,1\n"a,1",1.5\nb,2\n',
        ',0\n"a,1",1.5\nb,2\n',
        "node;ms\na,1;1,5 ms\nb;2ms\n",
        '[{"index": 0, "node": "a,1", "ms": 1.5}, {"index": 1, "node": "b", "ms": 2}]',
        '{"node": {"0": "a,1", "1": "b"}, "ms": {"0": 1.5, "1": 2}}',
        '{"0": {"node": "a,1", "ms": 1.5}, "1": {"node": "b", "ms": 2}}',
        '{"a,1": {"ms": 1.5, "op": "Neg"}, "b": {"ms": 2, "op": "Abs"}}',
        '{"node": ["a,1", "b"], "ms": [1.5, 2]}',
        ',node,ms\n0,"a,1",1.5\n1,b,2\n',
        ',layer,ms\n0,"a,1",1.5\n1,b,2\n',
        '0,"a,1",1.5\n1,b,2\n',
        'node,ms,\n"a,1",1.5,\nb,2,\n',
        "node;ms;\na,1;1,5;\nb;2;\n",
        'node,ms\n"a,1",1.5%\nb,2 %\n',
        'b,n/a\n"a,1",1.5\nb,2\n',
        '[{"node": "a,1", "ms": "1.5"}, {"node": "b", "ms": 2}]',
    ],
)
def test_ways_to_write_an_overlay(text, encoding, tmp_path):
    assert read(tmp_path, text, encoding) == ({"ms": {"a,1": 1.5, "b": 2}}, [])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "two columns"),
        ('{"b": "slow"}', "'slow', is not a number"),
        ('{"c": 1}', "no name in"),
        ("b,1\nb,1,000", "more than 2 cells"),
        ("{", "line 1"),
        ('{"columns": ["node", "ms"], "data": [["b", 2]]}', "write it as"),
        ('{"node": ["b", "y"], "ms": [2]}', "differ in length"),
        ("node\tms\nb\t12,000", "may be 12000 or 12.000"),
        ("b;1,5\ny;2.5", "decimal point"),
    ],
)
def test_bad_overlays(text, message, tmp_path):
    with pytest.raises(opscope.OpscopeError, match=message):
        read(tmp_path, text)


@pytest.mark.parametrize(
    ("text", "first"),
    [
        ('b,"1,234"\ny,2', 1234),
        ("b\t12,000\ny\t2.0", 12000),
        ("b\t12,000\ny\t2,0", 12),
        ("b;1.234,5\ny;2", 1234.5),
        ("b;1 234\ny;2", 1234),
        ("b,-inf\ny,2", float("-inf")),
        ("b,n/a\ny,2", None),
    ],
)
def test_the_first_row_of_data_is_no_header(text, first, tmp_path):
    assert read(tmp_path, text) == ({"ms": {"b": first, "a,1": 2}}, [])


@pytest.mark.parametrize(
    ("text", "overlays", "warning"),
    [
        ("b,1\nb,2", {"ms": {"b": 3}}, "adds up the values of repeated names: 'b'"),
        ("b;1.234\ny;800", {"ms": {"b": 1.234, "a,1": 800}}, "If it means 1234"),
        ("node,time,calls\nb,2 ms,1\ny,5 us,1", {"calls": {"b": 1, "a,1": 1}}, "'time' is left out"),
    ],
)
def test_a_doubtful_reading_is_told(text, overlays, warning, tmp_path):
    found, [message] = read(tmp_path, text)
    assert found == overlays and warning in message


def test_a_columns_unit_goes_into_its_title(tmp_path):
    text = "node,kind,time,calls\nb,2D,1.5 ms,1\ny,3D,n/a,1"
    assert read(tmp_path, text) == ({"time (ms)": {"b": 1.5, "a,1": None}, "calls": {"b": 1, "a,1": 1}}, [])


def test_a_column_is_not_taken_for_a_built_in_overlay(tmp_path):
    assert list(read(tmp_path, "node,MACs\nb,1")[0]) == ["MACs (yours)"]


def test_a_picture_has_the_headline_the_overlay_and_its_legend(cli, tmp_path):
    for kind in ("svg", "png"):
        assert cli("blame", EXAMPLE, FAULTY, "--report", tmp_path / f"blame.{kind}").status == 1
    texts = svg_text(tmp_path / "blame.svg")
    assert texts[0] == "Mismatch: l2 error 1.06, tolerance 0.01"
    assert "Effect" in texts and texts.count("1.03") == 2  # at the legend's end, and on the culprit's group
    assert (tmp_path / "blame.png").read_bytes().startswith(b"\x89PNG")


def test_a_diffs_slide_starts_with_the_weight_that_has_changed_most(cli, tmp_path):
    entries = {
        name: {"dtype": "F32", "shape": [4], "data_offsets": [16 * index, 16 * index + 16]}
        for index, name in enumerate("abcd")
    }
    header = json.dumps(entries).encode()
    for file, values in (("old", [1, 1, 1, 1]), ("new", [1.01, 1.02, 1.03, 2])):
        content = len(header).to_bytes(8, "little") + header + np.float32(values).repeat(4).tobytes()
        (tmp_path / f"{file}.safetensors").write_bytes(content)
    cli("diff", tmp_path / "old.safetensors", tmp_path / "new.safetensors", "--report", tmp_path / "diff.svg")
    assert [text.split()[2] for text in svg_text(tmp_path / "diff.svg")[2:5]] == ["d", "c", "b"]


def test_columns_of_one_name_stay_apart(tmp_path):
    assert read(tmp_path, "node,ms,ms\nb,1,2")[0] == {"ms 1": {"b": 1}, "ms 2": {"b": 2}}


def test_unknown_names_warn_and_a_run_is_an_overlay(cli, tmp_path):
    assert "'c'" in read(tmp_path, "b,1\nc,2")[1][0]
    report = {"schema": 1, "tensors": [{"name": "y", "min": -3, "max": 1, "nan": 1, "inf": 1}]}
    assert list(read(tmp_path, json.dumps(report))[0].values()) == [{"a,1": 3}, {"a,1": 2}]


def test_one_block_of_a_stack_keeps_its_own_name():
    lines = str(opscope.view(opscope.extract(EXAMPLE, modules="encoder/layer.2"), depth=1)).splitlines()
    assert [line.split()[0] for line in lines if "nodes" in line] == ["encoder/layer.2"]


@needs_corpus
def test_a_node_that_only_waits_for_weights_shows_none():
    lines = str(opscope.view(CORPUS / "tensorflow" / "gen_residual_frozen.pb", depth=1)).splitlines()
    assert [line.split() for line in lines if line.startswith("NoOp")] == [["NoOp"]]


def test_a_group_of_unlike_outputs_names_them():
    outputs = ", ".join(f"float {name}" for name in "abcde")
    nodes = " ".join(f"{name} = Neg(x)" for name in "abcde")
    assert "a, b, c, d, e" in str(opscope.view(parse(f"g (float x) => ({outputs}) {{ {nodes} }}")))


def test_overlays_of_one_title_are_all_kept(cli, tmp_path):
    files = [tmp_path / "before.csv", tmp_path / "after.csv"]
    for path in files:
        path.write_text("node,ms\nlogits,2\n")
    cli("view", EXAMPLE, "--overlay", *files, "-o", tmp_path / "both.html")
    assert all(f"{path.name})" in (tmp_path / "both.html").read_text(encoding="utf-8") for path in files)
    assert "overlays are shown only" in cli("view", EXAMPLE, "--overlay", files[0], "-o", "-").err


def test_ends_show_given_and_inferred_shapes(cli):
    out = cli("view", EXAMPLE, "--input-shapes", "input_ids:1x16", "-o", "-").out
    assert "int64 1×16" in out
    assert "float32 1×3" in out
    assert "float32 batch×1×1×sequence" in cli("view", EXAMPLE, "--nodes", "/mask/Mul", "-o", "-").out


def test_an_overlay_below_a_title_with_its_names_last(tmp_path):
    assert read(tmp_path, "Timings,\nms,node\n1.5,b\n")[0] == {"ms": {"b": 1.5}}
