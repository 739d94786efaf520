"""Every result is data: it equals its command's JSON, prints as its report, and can be copied."""

import copy
import dataclasses
import json
import pickle
import re
import shlex
import sys
from html.parser import HTMLParser

import onnx
import pytest
from support import EXAMPLE, FAULTY, each_corpus_model, named, needs_tensorrt, parse, save

import opscope

MODEL, OTHER = str(EXAMPLE), str(FAULTY)
HAS_GELU = "import sys; sys.exit(b'Gelu' in open(sys.argv[1], 'rb').read())"
MEASURED = ("time", "build")
CALLS = {
    "inspect MODEL --depth 4 --show attrs weights --max-values 3 --shape-inference": lambda: (
        opscope.summarize(MODEL, depth=4, show=["attrs", "weights"], max_values=3, shape_inference=True)
    ),
    "extract MODEL --module classifier -o out.onnx --force": lambda: opscope.extract(
        MODEL, modules="classifier"
    ).save("out.onnx", force=True),
    "blame MODEL OTHER --fix -o out.onnx --force": lambda: opscope.blame(
        MODEL, OTHER, fix="out.onnx", force=True
    ),
    "blame MODEL --simulate bfloat16 --tolerance 0 --save-repro repro --force": lambda: opscope.blame(
        MODEL, simulate="bfloat16", tolerance=0, save_repro="repro", force=True
    ),
    "diff MODEL OTHER": lambda: opscope.diff(MODEL, OTHER),
    "check MODEL": lambda: opscope.check(MODEL),
    "edit MODEL --fix -o out.onnx --force": lambda: opscope.edit(MODEL, "out.onnx", fix=True, force=True),
    "time MODEL --runs 2": lambda: opscope.time_model(MODEL, runs=2),
    "build MODEL -o out.engine --force": lambda: opscope.build_engine(MODEL, "out.engine", force=True),
}
each_call = pytest.mark.parametrize(
    "command", [pytest.param(c, marks=[needs_tensorrt] if c.startswith("build") else []) for c in CALLS]
)


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.text = set(), ""
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)

    def handle_data(self, data):
        self.text += data


def words(command):
    return [{"MODEL": MODEL, "OTHER": OTHER}.get(word, word) for word in shlex.split(command)]


def assert_survives_copying(result):
    for copied in (pickle.loads(pickle.dumps(result)), copy.deepcopy(result)):
        assert (copied.to_dict(), str(copied)) == (result.to_dict(), str(result))
    assert {key for key in dataclasses.asdict(result) if key[0] != "_"} <= result.to_dict().keys()


@each_call
def test_a_result_is_what_its_command_prints(command, cli, beside_examples):
    result, printed = CALLS[command](), json.loads(cli(*words(command), "--json").out)
    text = cli(*words(command)).out
    if command.startswith(MEASURED):  # no two runs take the same time
        assert list(result.to_dict()) == list(printed)
        assert str(result).split()[0] == text.split()[0]
    else:
        assert result.to_dict() == printed
        assert f"{result}\n" == text.replace("--fix  nothing", "fix  nothing").replace(
            "--input-shapes", "`input_shapes=`"
        )
    assert_survives_copying(result)


@each_call
def test_a_notebook_shows_the_report_with_real_tables(command, beside_examples):
    result = CALLS[command]()
    page = Page(result._repr_html_())
    assert "table" in page.tags or command.startswith("check")  # which has no findings here
    assert str(result).split()[0] in page.text
    assert all(warning in page.text for warning in result.warnings)


def test_a_reduction_is_data_too(cli, beside_examples):
    result = opscope.reduce(MODEL, lambda path, _: b"Gelu" in onnx.load(path).SerializeToString(), "out.onnx")
    arguments = [
        "reduce",
        MODEL,
        "-o",
        "out.onnx",
        "--force",
        "--json",
        "--",
        sys.executable,
        "-c",
        HAS_GELU,
        "{}",
    ]
    assert result.to_dict() == cli(*arguments).json | {"failure": None}
    assert "Gelu" in str(result) and "table" in Page(result._repr_html_()).tags
    assert_survives_copying(result)


@each_corpus_model
def test_results_of_odd_models(path, cli):
    summary = opscope.summarize(path, show=["attrs", "weights"])
    assert summary.to_dict() == cli("inspect", path, "--show", "attrs", "weights", "--json").json
    check = opscope.check(path)
    assert check.to_dict() == json.loads(cli("check", path, "--json").out)
    assert_survives_copying(summary)
    assert_survives_copying(check)


def test_names_stay_text_in_a_notebook(tmp_path):
    name = '<img src=x onerror="alert(1)">\x1b[31m&amp;'
    paths = []
    for op in ("Neg", "Abs"):
        model = named(parse(f"g (float[4] x) => (float[4] y) {{ dead = Exp(x) y = {op}(x) }}"))
        model.producer_name = model.graph.output[0].name = model.graph.node[1].output[0] = name
        model.graph.node[0].name, model.graph.node[1].name = f"dead {name}", name
        paths.append(save(model, tmp_path / f"{op}.onnx"))
    summary = opscope.summarize(paths[0], show="attrs")
    for result in (summary, opscope.check(paths[0]), opscope.diff(*paths), opscope.blame(*paths)):
        page = Page(result._repr_html_())
        assert "table" in page.tags
        assert page.tags <= {"div", "span", "table", "tr", "td"}
        assert re.search(r'<img src=x onerror="alert\(1\)">\\x1b\[31m&amp;', page.text)


def test_a_copy_can_be_drawn_and_a_pickle_says_why_not():
    result = opscope.blame(MODEL, OTHER)
    assert str(opscope.view(copy.deepcopy(result))) == str(opscope.view(result))
    pickled = pickle.dumps(result)
    assert len(pickled) < 10_000  # the model's 178 kB are not in it
    assert pickle.loads(pickled) == result
    with pytest.raises(opscope.OpscopeError, match="no longer has its model"):
        opscope.view(pickle.loads(pickled))
    with pytest.raises(opscope.OpscopeError, match="this Summary has nothing to draw"):
        opscope.view(opscope.summarize(MODEL))
