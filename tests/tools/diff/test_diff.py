"""`opscope diff`."""

import json
import os
import random
import re
import shutil
import subprocess
import sys
from collections import Counter
from itertools import pairwise
from pathlib import Path

import edits
import numpy as np
import onnx
import pytest
from conversions import copied
from support import (
    CORPUS,
    ENGINES,
    EXAMPLE,
    FAULTY,
    ROOT,
    each_corpus_model,
    load_internal,
    minilm,
    needs_corpus,
    parse,
    recorded_cases,
    save,
    with_weights,
)

import opscope

NESTED = """g (float[2] x, bool c) => (float[2] y) {
    a = Relu(x)
    b = Relu(x)
    y = If(c) <then_branch = t () => (float[2] p) { p = local.Scale <k = 2.0> (a) },
               else_branch = e () => (float[2] q) { n = Neg(b)  q = Sub(n, a) }>
}"""
SCALE = """<domain: "local", opset_import: ["": 20]>
Scale <k> (v) => (w) { f = Constant <value_float: float = @k> ()  m = Mul(v, f)  w = Tanh(m) }"""


def listed(result, old=None):
    old = old or {}
    return sorted(
        [("removed", entry.node) for entry in result.removed]
        + [(kind, old.get(e.node, e.node)) for kind in ("added", "changed") for e in getattr(result, kind)]
    )


def trials(seeds, layers, same_weights):
    for seed in seeds:
        dice = random.Random(seed)
        first = edits.layered(dice, 8, same_weights)
        second = copied(first)
        made = [edits.edit(second, dice, dice.choice(edits.KINDS), f"l{layer}.") for layer in layers(dice)]
        second, old = edits.disguised(second, dice)
        result = opscope.diff(first, second)
        assert result.equivalent == (not any(made))
        yield sorted(filter(None, made)), listed(result, old), {node.name: node for node in first.graph.node}


def assert_exact(outcomes):
    """Of two like nodes in a row, nothing tells which was put in or taken out."""
    for made, found, nodes in outcomes:
        assert [kind for kind, _ in made] == [kind for kind, _ in found], (made, found)
        assert [e for e in made if e[0] == "changed"] == [e for e in found if e[0] == "changed"]
        for (kind, planted), (_, named) in zip(made, found):
            if planted != named:
                ops = {nodes[name.removesuffix(".new")].op_type for name in (planted, named)}
                assert kind == "added" or len(ops) == 1
                assert abs(list(nodes).index(planted.removesuffix(".new")) - list(nodes).index(named)) <= 3


@pytest.mark.parametrize("same_weights", [False, True])
def test_one_random_edit_under_random_renaming_is_one_edit(same_weights):
    assert_exact(trials(range(250), lambda dice: [dice.randrange(8)], same_weights))


def test_several_random_edits_are_reported_exactly():
    assert_exact(
        trials(
            range(250), lambda dice: [dice.randrange(2), dice.randrange(3, 5), dice.randrange(6, 8)], False
        )
    )


def test_renaming_and_reordering_is_no_change(cli, tmp_path):
    assert_exact(trials(range(100), lambda dice: [], True))
    other = save(edits.disguised(onnx.load(EXAMPLE), random.Random(0))[0], tmp_path / "other.onnx")
    result = cli("diff", EXAMPLE, other, "--json").json
    assert (result["equivalent"], result["added"], result["removed"], result["changed"]) == (True, [], [], [])


def test_a_changed_weight_is_measured(cli):
    outcome = cli("diff", EXAMPLE, FAULTY, "--json")
    changed = {entry["node"]: entry["changes"] for entry in json.loads(outcome.out)["changed"]}
    (change,) = changed["/encoder/layer.2/attention/value/MatMul"]
    old, new = (
        next(
            onnx.numpy_helper.to_array(t)
            for t in onnx.load(path).graph.initializer
            if t.name == "encoder.layer.2.attention.value.weight"
        )
        for path in (EXAMPLE, FAULTY)
    )
    assert (outcome.status, len(changed), change["differing"]) == (1, 2, (old != new).sum())
    assert change["relative_error"] == pytest.approx(np.linalg.norm(new - old) / np.linalg.norm(old))
    assert change["largest_error"] == pytest.approx(np.abs(new - old).max())
    assert len(opscope.diff(EXAMPLE, FAULTY, ignore_weights=True).changed) == 1


def test_the_last_value_of_a_large_weight_counts_and_its_storage_does_not(cli, tmp_path):
    numbers = np.random.default_rng(0).random(1_000_000, np.float32)
    numbers[5] = np.nan
    graph = "g (float[1] x) => (float[N] y) { y = Add(x, w) }"
    first = save(with_weights(parse(graph), w=numbers), tmp_path / "a.onnx")
    typed = parse(graph)
    typed.graph.node.insert(
        0,
        onnx.helper.make_node(
            "Constant", [], ["w"], value=onnx.helper.make_tensor("", 1, numbers.shape, numbers)
        ),
    )
    assert opscope.diff(first, save(typed, tmp_path / "typed.onnx")).equivalent
    numbers[-1] += 1
    onnx.save(
        with_weights(parse(graph), w=numbers),
        tmp_path / "b.onnx",
        save_as_external_data=True,
        location="b.data",
    )
    assert opscope.diff(tmp_path / "typed.onnx", tmp_path / "b.onnx").changed[0].changes[0].differing == 1
    (tmp_path / "b.data").unlink()
    assert "--ignore-weights" in cli("diff", first, tmp_path / "b.onnx").error
    assert cli("diff", first, tmp_path / "b.onnx", "--ignore-weights").status == 0


def test_sparse_weights_differ_by_their_indices():
    def model(index):
        made = parse("g (float[4] x) => (float[4] y) { y = Add(x, w) }")
        parts = (
            onnx.numpy_helper.from_array(a, n) for a, n in ((np.ones(1, "f"), "w"), (np.array([index]), ""))
        )
        made.graph.sparse_initializer.append(onnx.helper.make_sparse_tensor(*parts, [4]))
        return made

    assert opscope.diff(model(1), model(1)).equivalent
    assert not opscope.diff(model(1), model(2)).equivalent


def test_weights_swapped_between_layers_change_two_nodes():
    swapped = onnx.load(EXAMPLE)
    first, second = (
        t for t in swapped.graph.initializer if re.search(r"layer\.[13]\.attention\.key\.weight", t.name)
    )
    first.raw_data, second.raw_data = second.raw_data, first.raw_data
    assert listed(opscope.diff(EXAMPLE, swapped)) == [
        ("changed", f"/encoder/layer.{n}/attention/key/MatMul") for n in (1, 3)
    ]


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        ("Neg(b)", "Abs(b)", [("n", "y/else_branch", "operator: Neg → Abs")]),
        ("Sub(n, a)", "Sub(n, x)", [("q", "y/else_branch", "input 1: 'a' → 'x'")]),
        ("k = 2.0", "k = 3.0", [("p", "y/then_branch", "k: 2.0 → 3.0")]),
        ("Tanh(m)", "Sigmoid(m)", [("w", "function Scale", "operator: Tanh → Sigmoid")]),
        ("a = Relu(x)\n    b = Relu(x)", "b = Relu(x)\n    a = Relu(x)", []),
    ],
)
def test_nested_graphs_and_functions(old, new, expected, tmp_path):
    first = with_weights(parse(NESTED, functions=SCALE))
    result = opscope.diff(
        first, with_weights(parse(NESTED.replace(old, new), functions=SCALE.replace(old, new)))
    )
    assert [(e.node, e.graph.replace("local.", ""), str(e.changes[0])) for e in result.changed] == expected
    assert (result.added, result.removed, result.equivalent) == ([], [], not expected)
    assert all(
        f"{new.partition('(')[0]}" in str(opscope.view(result, depth=9)) for _ in expected if "(" in new
    )


@pytest.mark.parametrize(
    ("new", "opset", "said"),
    [
        (
            "g (float[N] x) => (float[2] y, float[2] z) { y = Relu(x)  z = Neg(x) }",
            20,
            "x: float32[2] → float32[N]",
        ),
        (
            "g (float[2] in) => (float[2] y, float[2] z) { y = Relu(in)  z = Neg(in) }",
            20,
            "in: 'x' float32[2] → 'in' float32[2]",
        ),
        (
            "g (float[2] x) => (float[2] z, float[2] y) { y = Relu(x)  z = Neg(x) }",
            20,
            "at place 0: 'y' → 'z'",
        ),
        ("g (float[2] x) => (float[2] y) { y = Relu(x)  z = Neg(x) }", 20, "z: float32[2] → none"),
        ("g (float[2] x) => (float[2] y, float[2] z) { y = Relu(x)  z = Neg(x) }", 21, "ai.onnx: 20 → 21"),
    ],
)
def test_interface_and_opsets(new, opset, said):
    result = opscope.diff(
        parse("g (float[2] x) => (float[2] y, float[2] z) { y = Relu(x)  z = Neg(x) }"), parse(new, opset)
    )
    assert ([str(change) for change in result.model], listed(result), result.equivalent) == (
        [said],
        [],
        False,
    )


def test_an_output_taken_from_another_result():
    graph = "g (float[2] x) => (float[1] y, float[1] z) {{ {} = Split <num_outputs = 2> (x) }}"
    assert not opscope.diff(parse(graph.format("y, z")), parse(graph.format("z, y"))).equivalent


@each_corpus_model
def test_odd_models_equal_themselves_and_differ_from_others(path, cli, tmp_path):
    assert cli("diff", path, path, "--ignore-weights").status == 0
    assert cli("diff", path, EXAMPLE, "--ignore-weights", "--report", tmp_path / "d.html").status == 1


@needs_corpus
def test_other_formats(cli):
    files = [CORPUS / kind / name for kind in ("tensorflow", "tvm") for name in recorded_cases(CORPUS / kind)]
    models = [load_internal(path) for path in (*files, *ENGINES.glob("*.layers.json")) if path.exists()]
    assert len(models) > 30
    for model, other in pairwise(models):
        assert opscope.diff(model, model.path, ignore_weights=True).equivalent, model.path
        if model.format == other.format and "nodes" not in model.unknown | other.unknown:
            assert str(opscope.view(opscope.diff(model, other, ignore_weights=True)))
    params = next(model.path for model in models if model.path.endswith(".params"))
    content = Path(params).read_bytes()
    (change,) = opscope.diff(params, content[:-1] + bytes([content[-1] ^ 1])).model
    assert (change.kind, change.differing) == ("weight", 1)
    assert "of one format" in cli("diff", EXAMPLE, models[0].path).error


@pytest.mark.real_models
def test_minilm_against_its_int8_file_fits_a_screen(cli):
    paths = minilm(), minilm("model_quantized")
    lines = cli("diff", *paths).out.splitlines()
    assert len(lines) <= 24 and max(len(line) for line in lines[2:]) <= 100
    assert any(re.search("×36  MatMul → DynamicQuantizeLinear.*MatMulInteger", line) for line in lines)
    old, new = (
        Counter(n.op_type for n in onnx.load(path).graph.node if n.op_type != "Constant") for path in paths
    )
    result = opscope.diff(*paths)
    assert (Counter(e.op for e in result.added), Counter(e.op for e in result.removed)) == (
        new - old,
        old - new,
    )


def test_as_gits_diff_driver(tmp_path):
    setup = re.search(
        r"```sh\n(echo.*?)```", (ROOT / "docs" / "diff.md").read_text(encoding="utf-8"), re.DOTALL
    )[1]
    shutil.copy(EXAMPLE, tmp_path / "m.onnx")
    script = f"git init -q; {setup}git add -N m.onnx; git diff m.onnx; git add m.onnx; cp '{FAULTY}' m.onnx; git diff"
    variables = os.environ | {"PATH": f"{os.path.dirname(sys.executable)}{os.pathsep}{os.environ['PATH']}"}
    assert "axis: -1 → 2" in subprocess.check_output(
        ["sh", "-ec", script], cwd=tmp_path, env=variables, text=True
    )


def test_a_quantized_gate_is_the_same_edit_thrice():
    """The quantizer's own Mul nodes lie where the gate's was."""
    from conversions import dynamic_int8
    from support import with_weights

    steps = "".join(
        f"g{n} = MatMul (h{n}, a{n}) s{n} = Sigmoid (g{n}) t{n} = Mul (g{n}, s{n}) u{n} = MatMul (h{n}, b{n}) "
        f"m{n} = Mul (t{n}, u{n}) d{n} = MatMul (m{n}, c{n}) h{n + 1} = Add (h{n}, d{n}) "
        for n in range(3)
    )
    chance = np.random.default_rng(0)
    weights = {f"{name}{n}": chance.random((8, 8), np.float32) for name in "abc" for n in range(3)}
    model = with_weights(parse(f"g (float[1, 8] h0) => (float[1, 8] h3) {{ {steps} }}"), **weights)
    (edit,) = opscope.diff(model, dynamic_int8(copied(model), [])).edits
    assert (edit.before, len(edit.places)) == (["MatMul"], 9)


@needs_corpus
def test_a_signature_is_chosen_for_both_saved_models(cli):
    folder = CORPUS / "tensorflow" / "half_plus_two_tf2"
    assert cli("diff", folder, folder, "--signature", "regress_x_to_y", "--json").json["equivalent"]
    assert "there is no signature 'absent'" in cli("diff", folder, folder, "--signature", "absent").error


def test_functions_of_one_name_in_two_domains():
    def model(first, second):
        return onnx.parser.parse_model(f"""<ir_version: 10, opset_import: ["": 20, "a": 1, "b": 1]>
            g (float[4] x) => (float[4] y) {{ t = a.F(x) y = b.F(t) }}
            <domain: "a", opset_import: ["": 20]> F (x) => (y) {{ y = {first}(x) }}
            <domain: "b", opset_import: ["": 20]> F (x) => (y) {{ y = {second}(x) }}""")

    swapped = opscope.diff(model("Relu", "Neg"), model("Neg", "Relu"))
    assert not swapped.equivalent
    assert {node.graph for node in (*swapped.changed, *swapped.added)} == {"function a.F", "function b.F"}
    assert opscope.diff(model("Relu", "Relu"), model("Relu", "Relu")).equivalent
