"""A result's page says all that the terminal says, and can be exported."""

import os
import re
from xml.etree import ElementTree

import numpy as np
import onnx
import pytest
from browsing import inside, search, selected, settle, wait_for_frames
from firefox import in_both_browsers
from support import EXAMPLE, FAULTY, parse, save, with_weights

import opscope

pytestmark = pytest.mark.browser

SOFTMAX = "/encoder/layer.1/attention/Softmax"
FLAWED = with_weights(
    parse("g (float[2] x, float[1] idle) => (float[2] y) { a = Mul(x, w) y = Relu(a) dead = Neg(x) }"),
    w=np.float32([1, np.nan]),
)


def other_interface(path):
    model = onnx.load(EXAMPLE)
    model.opset_import[0].version += 1
    model.graph.output.append(onnx.helper.make_tensor_value_info(f"{SOFTMAX}_output_0", 1, None))
    return save(model, path)


COMMANDS = {
    "mismatch": (lambda path: ["blame", EXAMPLE, FAULTY], "Mismatch: l2 error 1.06, tolerance 0.01"),
    "match": (lambda path: ["blame", EXAMPLE, EXAMPLE], "Match: l2 error 0,"),
    "repair": (lambda path: ["repair", EXAMPLE, FAULTY, "-o", path], "Repaired: l2 error 0"),
    "diff": (lambda path: ["diff", EXAMPLE, other_interface(path)], "Different: outputs, opsets"),
    "findings": (lambda path: ["check", save(FLAWED, path)], "1 error, 2 warnings"),
    "no findings": (lambda path: ["check", EXAMPLE], "No findings"),
    "time": (lambda path: ["time", EXAMPLE, "--runs", 2], "Latency: "),
}


@pytest.mark.parametrize("case", COMMANDS)
def test_a_page_says_all_that_the_terminal_says(case, page, cli, tmp_path, monkeypatch):
    monkeypatch.setenv("COLUMNS", "500")
    words, headline = COMMANDS[case]
    outcome = cli(*words(tmp_path / "m.onnx"), "--report", tmp_path / "page.html")
    page.goto((tmp_path / "page.html").as_uri())
    settle(page)
    assert page.inner_text("#report h2").startswith(headline)
    shown = set(page.inner_text("#findings").split())
    warnings = outcome.err.replace("warning:", "").split() if case == "repair" else []
    assert {word for word in [*outcome.out.split(), *warnings] if "…" not in word} - shown == set()


@in_both_browsers
def test_a_culprit_in_the_report_leads_to_its_node(page, show):
    show(opscope.blame(EXAMPLE, FAULTY))
    settle(page)
    assert "axis is 2, not -1" in page.inner_text("#report")
    page.click("#report tr:nth-child(n+4) a")
    settle(page)
    assert selected(page) == [SOFTMAX]


def test_nothing_covers_the_graph_or_another_part(page, show):
    show(opscope.blame(EXAMPLE, FAULTY))
    settle(page)
    findings, legend, canvas, panel = (
        page.locator(part).bounding_box() for part in ("#findings", "#legend", "#canvas", "#panel")
    )
    assert findings["y"] + findings["height"] <= legend["y"] + 0.5
    assert legend["x"] + legend["width"] <= canvas["x"] < canvas["x"] + canvas["width"] <= panel["x"]


def test_errors_and_warnings_have_colours_of_their_own(page, show):
    show(opscope.check(FLAWED))
    fills = page.evaluate("""async () => {
        const [{ cardColours }, { boxes }] = await Promise.all(["canvas/appearance", "scene"].map((name) => import(`opscope/${name}.js`)));
        return ["a", "dead"].map((name) => cardColours(boxes.name.indexOf(name)).fill);
    }""")
    assert [int(re.match(r"hsl\((\d+)", fill)[1]) for fill in fills] == [0, 42]


def test_a_diff_counts_each_model_and_shows_the_old_weight_beside_the_new(page, show):
    old, new = (
        with_weights(
            parse(f"g (float[4,4] x) => (float[4,4] y) {{ a = {op}(x, v) y = MatMul(a, w) }}"), **weights
        )
        for op, weights in (
            ("MatMul", {"v": np.ones((4, 4), np.float32), "w": np.full((4, 4), 2, np.float32)}),
            ("PRelu", {"v": np.ones(4, np.float32), "w": np.full((4, 4), 7, np.float32)}),
        )
    )
    show(opscope.diff(old, new))
    assert page.inner_text("#facts") == "2 nodes · 32 → 20 parameters"
    assert page.inner_text(".swatches") == "~ changed: 2"
    search(page, "matmul y")
    assert re.search(r"mean\s2\s7\s\[0, 0\]\s2\s7", page.inner_text(".comparison"))


def test_a_timing_has_its_shares_and_its_shapes_and_ranks_every_node(page, show):
    timing = opscope.time_model(EXAMPLE, input_shapes={"input_ids": [2, 24]}, runs=2, optimization="disable")
    show(timing)
    assert "2×24×32" in inside(page, "state.types.short")
    assert re.fullmatch(r"\S+ ms · [\d.]+%", page.locator("#legend .row b").first.inner_text())
    if page.locator(".ranked").is_hidden():  # beside a long report, the legend starts folded
        page.click("#legend .fold")
    for _ in range(3):
        page.locator(".ranked").evaluate("(list) => list.scrollTo(0, list.scrollHeight)")
        wait_for_frames(page)
    assert page.locator("#legend .row").count() == sum(node.ms > 0 for node in timing.nodes) > 100
    assert timing.nodes[-1].node not in page.inner_text("#report")
    page.get_by_text("Show all").click()
    assert timing.nodes[-1].node in page.inner_text("#report")


@pytest.mark.parametrize(
    ("numbers", "low", "high", "has_outliers"),
    [
        ([1, 2, 3, 4, 5, 1e9], 0, 5, True),
        ([-2, 1, 4], -4, 4, False),
        ([float("-inf"), 1, 2], 0, 2, True),
        ([1e-3, 0.1, 1, 10], 1e-3, 10, False),
    ],
)
def test_the_ramp_suits_the_numbers(page, show, numbers, low, high, has_outliers):
    names = [f"n{index}" for index in range(len(numbers))]
    body = " ".join(f"{name} = Neg({source})" for name, source in zip(names, ["x", *names]))
    show(parse(f"g (float x) => (float {names[-1]}) {{ {body} }}"), overlays={"v": dict(zip(names, numbers))})
    ramp = inside(page, "state.heatmap.ramp")
    assert (ramp["low"], ramp["high"], ramp["hasOutliers"]) == (low, high, has_outliers)


def test_the_user_chooses_what_a_group_shows_and_may_name_modules(page, show):
    values = {SOFTMAX: 5, "/encoder/layer.1/attention/MatMul": 1, "encoder.layer.2": 9}
    show(EXAMPLE, overlays={"v": values})
    totals = (
        "['encoder/layer.1', 'encoder/layer.2'].map((name) => state.heatmap.totals[boxes.name.indexOf(name)])"
    )
    for label, expected in (("total", [6, 9]), ("largest", [5, 9]), ("mean", [3, 9])):
        page.select_option("#legend select", label=label)
        assert inside(page, totals) == expected


def test_an_output_shows_its_shape_for_the_given_inputs(page, show, tmp_path):
    show(EXAMPLE, input_shapes="input_ids:2x24")
    page.click("#export")
    with page.expect_download() as started:
        page.click("#export-svg")
    started.value.save_as(tmp_path / "slide.svg")
    assert "float32 2×3" in ElementTree.parse(tmp_path / "slide.svg").getroot().itertext()


def test_export_as_svg_and_png(page, show, tmp_path):
    show(opscope.blame(EXAMPLE, FAULTY))
    settle(page)
    for kind in ("svg", "png"):
        page.click("#export")
        with page.expect_download() as started:
            page.click(f"#export-{kind}")
        started.value.save_as(tmp_path / f"slide.{kind}")
    texts = set(ElementTree.parse(tmp_path / "slide.svg").getroot().itertext())
    assert {"Mismatch: l2 error 1.06, tolerance 0.01", "Effect", "MatMul", "1.03"} <= texts
    assert f"{FAULTY.name} against {EXAMPLE.name}" in texts
    assert f"Culprit 2: {SOFTMAX}: axis is 2, not -1" in texts

    # The browser's rendering of the one must look as the other.
    page.goto((tmp_path / "slide.svg").as_uri())
    page.screenshot(path=tmp_path / "rendered.png")
    image = pytest.importorskip("PIL.Image")
    png = image.open(tmp_path / "slide.png").convert("RGB").reduce(2)
    assert png.width / png.height == pytest.approx(16 / 9, abs=0.01)
    png = png.crop((0, 0, 1400, 880))
    rendered = image.open(tmp_path / "rendered.png").convert("RGB").crop((0, 0, 1400, 880))
    assert (
        np.abs(np.float32(png.reduce(4)) - np.float32(rendered.reduce(4))).mean()
        < 1.5
        < np.float32(png).std()
    )


@pytest.mark.parametrize(
    ("case", "finding"),
    [
        ("mismatch", "Culprit 1: /encoder/layer.2/attention/value/MatMul: "),
        ("repair", "Change 1 of 2: "),
        ("diff", "~  opset"),
        ("findings", "Warning: "),  # of the input that nothing reads, so it has no node
        ("time", "%: /"),
    ],
)
def test_a_report_as_a_picture_is_a_slide_with_the_answer(case, finding, cli, tmp_path):
    pytest.importorskip("pygraphviz")
    make_words, headline = COMMANDS[case]
    words = make_words(tmp_path / "m.onnx")
    cli(*words, "--report", tmp_path / "slide.svg")
    root = ElementTree.parse(tmp_path / "slide.svg").getroot()
    texts = [text.text.replace("\xa0", " ") for text in root.iter("{http://www.w3.org/2000/svg}text")]
    assert texts[0].startswith(headline)
    assert any(os.path.basename(path) in texts[1] for path in words[1:3])
    assert any(finding in text for text in texts[2:5])
    width, height = (float(root.get(side).removesuffix("pt")) for side in ("width", "height"))
    assert height < 1000 and width / height == pytest.approx(16 / 9, abs=0.01)
