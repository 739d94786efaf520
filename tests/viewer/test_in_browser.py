"""The viewer in real Chromium."""

import json
import shlex
import shutil
import subprocess

import numpy as np
import onnx
import pytest
from browsing import click, closed_titles, inside, search, settle, top_of
from firefox import in_both_browsers
from make_tiny_transformer import make_model
from support import (
    CORPUS,
    ENGINES,
    EXAMPLE,
    FAULTY,
    ROOT,
    TRICKY,
    each_corpus_model,
    needs_corpus,
    parse,
    plain_run,
    recorded_cases,
    scrambled,
)

import opscope

pytestmark = pytest.mark.browser

SOFTMAX = "/encoder/layer.2/attention/Softmax"


@pytest.mark.skipif(not shutil.which("node"), reason="needs Node")
def test_layout_properties():
    done = subprocess.run(
        ["node", "--test", ROOT / "tests/viewer/layout.test.js"], capture_output=True, text=True, check=False
    )
    assert done.returncode == 0, done.stdout


@each_corpus_model
def test_every_corpus_model_draws(path, page, show):
    show(path)
    assert len(closed_titles(page)) > 1 or not onnx.load(path).graph.input
    page.keyboard.press("e")
    settle(page)
    assert inside(
        page, "state.picture.rects.every(Number.isFinite) && state.picture.segments.every(Number.isFinite)"
    )
    painted = "new Set(new Uint32Array(canvas.getContext('2d').getImageData(0, 0, canvas.width, canvas.height).data.buffer)).size"
    assert page.evaluate(painted) > 3


@needs_corpus
@pytest.mark.parametrize(
    "name",
    [
        f"{folder}/{name}"
        for folder in ("tensorflow", "tvm")
        for name in recorded_cases(CORPUS / folder)
        if not name.endswith(".params")
    ],
)
def test_tensorflow_and_tvm_models_draw(name, page, show):
    show(CORPUS / name)
    page.keyboard.press("e")
    settle(page)
    assert len(closed_titles(page)) > 2 and inside(page, "state.picture.rects.every(Number.isFinite)")


@pytest.mark.parametrize("disguise", [lambda model: model, scrambled], ids=["named", "nameless"])
def test_the_first_screen_is_the_architecture(disguise, page, show):
    show(disguise(make_model(layers=12)))
    titles = closed_titles(page)
    assert 8 <= len(titles) <= 40 and {"input_ids", "logits"} <= set(titles)
    assert inside(page, "camera.scale") >= 1
    assert 12 in inside(page, "state.picture.shown.map((box) => boxes.repeats[box])")
    assert not {"Constant", "Shape"} & set(titles)


@in_both_browsers
def test_a_group_opens_and_closes_in_place(page, show):
    show(EXAMPLE, depth=1)
    before = top_of(page, "embeddings")
    for is_open in (True, False):
        click(page, "embeddings", click_count=2)
        assert ("embeddings" not in closed_titles(page)) == is_open
        assert top_of(page, "embeddings") == pytest.approx(before, abs=1)


def test_expand_all_and_shape_arithmetic(page, show):
    show(EXAMPLE)
    page.click("#expand")
    settle(page)
    assert closed_titles(page).count("MatMul") == 33 and "Shape" not in closed_titles(page)
    page.click("#shapes")
    settle(page)
    assert "Shape" in closed_titles(page)


def test_only_a_large_picture_waits_for_a_worker(page, show):
    show(EXAMPLE)
    settle(page)
    assert page.workers == []
    page.keyboard.press("e")
    settle(page)
    assert len(page.workers) == 1


def test_a_layout_can_be_cancelled(page, show):
    show(EXAMPLE)
    before = closed_titles(page)
    page.evaluate(
        "['e', 'Escape'].forEach((key) => document.body.dispatchEvent(new KeyboardEvent('keydown', {key, bubbles: true})))"
    )
    settle(page)
    assert closed_titles(page) == before
    page.keyboard.press("e")
    settle(page)
    assert len(closed_titles(page)) > 100


def test_pan_and_zoom(page, show):
    show(EXAMPLE)
    x, y = top_of(page, "logits")
    page.mouse.move(50, 500)
    page.mouse.down()
    page.mouse.move(150, 300)
    page.mouse.up()
    page.mouse.wheel(0, 40)
    settle(page)
    assert top_of(page, "logits") == pytest.approx((x + 100, y - 240), abs=1)
    scale = inside(page, "camera.scale")
    page.keyboard.press("+")
    settle(page)
    assert inside(page, "camera.scale") == pytest.approx(1.4 * scale, rel=0.01)
    assert page.locator("#minimap").is_visible()


def test_search_panel_links_and_the_address(page, show):
    show(EXAMPLE)
    search(page, "softmax layer.2")
    panel = page.locator("#panel")
    panel.get_by_text("axis").wait_for()
    assert SOFTMAX in panel.inner_text() and "float32[batch, 4, sequence, sequence]" in panel.inner_text()
    assert 50 < top_of(page, SOFTMAX)[1] < 900
    page.reload()
    settle(page)
    assert SOFTMAX in panel.inner_text()
    panel.get_by_text("↓ MatMul").click()
    settle(page)
    assert "/encoder/layer.2/attention/MatMul_1" in panel.locator(".name").first.inner_text()
    panel.get_by_text("Upstream").click()
    traced = inside(page, "[...state.traced].map((box) => boxes.name[box])")
    assert {SOFTMAX, "input_ids"} <= set(traced) and "logits" not in traced


def test_a_weights_statistics_come_on_demand(page, show):
    show(EXAMPLE)
    search(page, "classifier.weight")
    page.get_by_text("Show values").click()
    page.locator(".histogram").wait_for()
    weight = onnx.numpy_helper.to_array(onnx.load(EXAMPLE).graph.initializer[-2])
    counts = [int(bar.get_attribute("title")) for bar in page.locator(".histogram i").all()]
    assert counts == np.histogram(weight.astype(float), 48)[0].tolist()
    ticks = list(map(float, page.locator(".axis span").all_inner_texts()))
    assert ticks == pytest.approx([weight.min(), 0, weight.max()], rel=0.01)
    assert f"{weight.min():.4g}" in page.locator(".figures").inner_text()


def test_overlays(page, show):
    show(EXAMPLE, overlays={"ms": {SOFTMAX: 5, "logits": 1.5}}, input_shapes="input_ids:1x16")
    legend = page.locator("#legend")
    assert legend.locator(".total").inner_text() == "6.5"
    assert inside(page, "state.heatmap.totals[boxes.name.indexOf('encoder/layer.2')]") == 5
    legend.locator(".row").first.click()
    settle(page)
    assert SOFTMAX in page.locator("#panel").inner_text()
    legend.locator(".plot").click(position={"x": 269, "y": 20})
    settle(page)
    assert "/classifier/Add" in page.locator("#panel").inner_text()
    for name, text in (
        ("Parameters", "44.6k"),
        ("MACs", "590k"),
        ("Run: NaN and inf", "No node has any"),
        ("Run: largest magnitude", "generated"),
    ):
        page.select_option("#overlay", label=name)
        legend.get_by_text(text).first.wait_for()


def test_a_downloaded_slice_runs_and_equals_the_copied_command(page, show, cli, tmp_path, monkeypatch):
    show(EXAMPLE, depth=1)
    click(page, "embeddings")
    page.keyboard.down("Shift")
    click(page, "mask")
    page.keyboard.up("Shift")
    with page.expect_download() as started:
        page.get_by_text("Download").click()
    started.value.save_as(tmp_path / "downloaded.onnx")
    node_count = len(onnx.load(tmp_path / "downloaded.onnx").graph.node)
    assert f"downloads: {node_count} nodes, 2 inputs, 2 outputs" in page.inner_text("#toast")
    feeds = {"input_ids": np.array([[3, 4, 5]]), "attention_mask": np.array([[1, 1, 0]])}
    results = plain_run(tmp_path / "downloaded.onnx", feeds)
    assert len(results) == 2
    for name, expected in plain_run(EXAMPLE, feeds, list(results)).items():
        np.testing.assert_array_equal(results[name], expected)
    page.get_by_text("Copy extract command").click()
    monkeypatch.chdir(tmp_path)
    assert cli(*shlex.split(page.locator(".command").inner_text())[1:]).status == 0
    assert onnx.load("slice.onnx").graph.node == onnx.load("downloaded.onnx").graph.node


@needs_corpus
def test_captured_values_and_function_bodies_are_drawn(page, show):
    edges = "state.picture.request.edges.map((slot) => boxes.name[state.picture.shown[slot]])"
    show(TRICKY / "nested_capture.onnx", depth=9)
    ends = inside(page, edges)
    assert ("n_gate", "n_gated") in zip(ends[::2], ends[1::2])
    show(TRICKY / "local_functions_nested.onnx", depth=9)
    ends = inside(page, edges)
    assert closed_titles(page).count("LeakyRelu") == 2
    assert {("x", "n_t"), ("n_b", "n_t"), ("n_b", "n_y")} <= set(zip(ends[::2], ends[1::2]))


def test_a_cycle_draws(page, show):
    show(parse("g (float x) => (float b) { a = Add (x, b)  b = Neg (a) }"))
    assert inside(page, "state.picture.segments.some((bulge, at) => at % 7 === 5 && bulge)")


def test_themes(page, show):
    show(EXAMPLE)
    page.click("#theme")
    page.reload()
    settle(page)
    assert page.evaluate("canvas.getContext('2d').getImageData(1, 1, 1, 1).data[0]") < 40


@needs_corpus
def test_a_saved_page_works_offline_and_names_stay_text(page, tmp_path):
    model = onnx.load(TRICKY / "odd_names.onnx")
    evil = model.graph.name = model.graph.node[0].name = "</script><!--<img src=x onerror=alert(1)>{{data}}"
    opscope.view(model).save(tmp_path / "model.html")
    page.context.set_offline(True)
    page.goto((tmp_path / "model.html").as_uri())
    settle(page)
    assert '<b>score</b> & "rank" [0]' in closed_titles(page) and page.locator("#title").inner_text() == evil
    search(page, "gate")
    assert "head's <i>gate</i>" in page.locator("#panel").inner_text()
    assert page.locator("img, i").count() == page.get_by_text("Download").count() == 0
    page.select_option("#overlay", label="Parameters")
    page.locator("#legend").get_by_text(evil).wait_for()
    page.get_by_text("Copy extract command").click()
    assert shlex.split(page.locator(".command").inner_text())[3:5] == ["--nodes", "#3"]


def test_inline_in_a_notebook(page):
    picture = opscope.view(
        EXAMPLE, depth=9, style=lambda node: {"label": "mine", "color": "gold"} if node.op == "Gelu" else None
    )
    page.set_content(picture._repr_html_())
    frame = page.frames[1]
    frame.wait_for_selector("html[data-ready]", state="attached")
    assert closed_titles(frame).count("mine") == 4
    assert set(inside(frame, "Object.values(boxes.colour)")) == {"gold"}


def test_a_blame_report_opens_on_its_first_culprit(page, cli, tmp_path):
    outcome = cli("blame", EXAMPLE, FAULTY, "--json", "--report", tmp_path / "blame.html")
    culprits = [culprit["nodes"][0] for culprit in json.loads(outcome.out)["culprits"]]
    page.goto((tmp_path / "blame.html").as_uri())
    settle(page)
    assert inside(page, "[...state.selected].map((box) => boxes.name[box])") == culprits[:1]
    assert page.locator("#legend .row bdi").all_inner_texts() == culprits
    page.select_option("#overlay", label="Error so far")
    page.wait_for_selector("#legend h2:text('Error so far')")
    assert page.locator("#legend canvas").is_visible()


def test_a_repair_report_plots_error_against_size(page, cli, tmp_path):
    cli("repair", EXAMPLE, FAULTY, "-o", tmp_path / "out.onnx", "--report", tmp_path / "repair.html")
    page.goto((tmp_path / "repair.html").as_uri())
    settle(page)
    plot = page.get_by_role("img", name="Error (l2) against size")
    assert plot.is_visible()
    heights = {
        dot.text_content().split(":")[0]: float(dot.get_attribute("cy"))
        for dot in plot.locator("circle.named").all()
    }
    assert heights["candidate"] < float(plot.locator(".limit").get_attribute("y1")) < heights["result"]
    assert len(page.locator("#legend .row").all()) == 2


@needs_corpus
@pytest.mark.parametrize(
    "path", sorted(ENGINES.glob("*.layers.json")) or ["absent"], ids=lambda path: getattr(path, "stem", path)
)
def test_every_layer_file_draws(path, page, show):
    show(path)
    page.keyboard.press("e")
    settle(page)
    layers = json.loads(path.read_text(encoding="utf-8"), strict=False)["Layers"]
    assert len(closed_titles(page)) >= sum("Constant" not in str(layer)[:200] for layer in layers)
    has_times = path.with_name(path.name.replace("layers", "profile")).exists()
    assert page.locator("#legend h2").all_inner_texts() == ["Time (ms)"] * has_times


def test_a_finding_shows_with_its_node(page, show):
    show(opscope.check(parse("g (float[2] x) => (float[2] y) { y = Relu(x) [idle] d = Neg(x) }")))
    settle(page)
    assert "no output depends on it" in page.locator(".remark").inner_text()


def test_a_diff_opens_at_its_changes(page, show):
    changed = onnx.load(FAULTY)
    gelu = next(node for node in changed.graph.node if node.op_type == "Gelu")
    for node in changed.graph.node:
        node.input[:] = [gelu.input[0] if name == gelu.output[0] else name for name in node.input]
    changed.graph.node.remove(gelu)
    show(opscope.diff(EXAMPLE, changed))
    page.wait_for_selector("#legend .swatches span")
    assert page.locator("#legend .swatches span").all_inner_texts() == [
        "− removed: 1",
        "~ changed: 2",
        "several kinds inside",
    ]
    assert inside(
        page, "Object.keys(state.heatmap.overlay.marks).every((box) => state.picture.shown.includes(+box))"
    )
    assert inside(page, "[...state.selected].map((box) => boxes.name[box])") == [gelu.name]
    page.click("#legend .row:has-text('Softmax')")
    assert page.locator(".comparison").inner_text().split("\n")[-3:] == ["axis", "-1", "2"]
