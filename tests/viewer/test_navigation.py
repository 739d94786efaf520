"""The first screen, keeping the user's place, and the side panel."""

import fnmatch

import numpy as np
import onnx
import pytest
from browsing import click, closed_titles, inside, search, selected, settle, top_of
from firefox import in_both_browsers
from make_tiny_transformer import make_model
from support import CORPUS, EXAMPLE, TRICKY, from_hub, needs_corpus, parse, with_weights

pytestmark = pytest.mark.browser

SOFTMAX = "/encoder/layer.2/attention/Softmax"
PLACE = "[[...state.openGroups].sort(), [...state.selected], state.isTierShown, [camera.x, camera.y, 100 * camera.scale].map((number) => Math.round(number / 3))]"


def assert_all_is_in_sight_at_11_px(page):
    settle(page)
    camera, (_, _, width, height) = inside(page, "[camera, [...state.picture.rects.slice(0, 4)]]")
    assert camera["scale"] >= 1
    assert 0 <= camera["x"] <= camera["width"] - width * camera["scale"]
    assert 0 <= camera["y"] <= camera["height"] - height * camera["scale"]


def rest(page):
    """The place, once the page's timers for uncovering a box and for writing the address have run."""
    page.evaluate("() => new Promise((done) => setTimeout(done, 420))")
    settle(page)
    page.evaluate("() => new Promise((done) => setTimeout(done, 120))")
    return inside(page, PLACE)


@pytest.mark.real_models
@pytest.mark.parametrize(
    ("repository", "file", "parts"),
    [
        ("rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx", "enc_p dp flow dec"),
        ("onnx-community/Kokoro-82M-v1.0-ONNX", "onnx/model.onnx", "encoder generator"),
    ],
    ids=["Piper", "Kokoro"],
)
def test_the_first_screen_of_real_models(page, show, repository, file, parts):
    show(from_hub(repository, file))
    assert_all_is_in_sight_at_11_px(page)
    assert set(parts.split()) <= set(closed_titles(page))
    assert "attention" in inside(page, f"boxes.lines[boxes.title.indexOf('{parts.split()[0]}')][0]")


@needs_corpus
@in_both_browsers
@pytest.mark.parametrize(
    "name", ["tensorrt/trt8.6_diffusion.layers.json", "tflite/torchaudio_conformer.tflite"]
)
def test_the_first_screen_of_a_model_with_many_long_edges(page, show, name):
    show(CORPUS / name)
    assert_all_is_in_sight_at_11_px(page)
    tops = inside(page, "state.picture.request.edges.map((slot) => state.picture.rects[4 * slot + 1])")
    assert all(source < target for source, target in zip(tops[::2], tops[1::2])), "an edge leads upwards"


def test_forward_leads_to_where_a_move_was_going_when_back_cut_it_short(page, show):
    show(EXAMPLE)
    search(page, SOFTMAX)
    rest(page)
    target = page.evaluate("""async () => {
        const { camera, moveTo } = await import("opscope/camera.js");
        const y = camera.y - 300;
        moveTo({ ...camera, y }, { smooth: true });
        await null;
        history.back();
        return y;
    }""")
    rest(page)
    page.evaluate("history.forward()")
    rest(page)
    assert inside(page, "camera.y") == pytest.approx(target, abs=1)


@in_both_browsers
def test_back_forward_and_reload_restore_the_place(page, show):
    show(EXAMPLE)
    first = rest(page)
    search(page, SOFTMAX)
    page.keyboard.press("+")
    second = rest(page)
    page.click("#shapes")
    third = rest(page)
    assert len({str(place) for place in (first, second, third)}) == 3
    for step, expected in (("back", second), ("back", first), ("forward", second)):
        page.evaluate(f"history.{step}()")
        assert rest(page) == expected
    page.reload()
    assert rest(page) == second
    page.click("#shapes")
    page.click("#reset")
    assert rest(page) == first


# Until `release()`, the worker's answers are held back, as those for a large model are.
HOLD_LAYOUTS = """
const post = Worker.prototype.postMessage;
const held = [];
Worker.prototype.postMessage = function (message) {
    held.push(() => post.call(this, message));
    document.documentElement.dataset.held = "true";
};
window.release = () => {
    Worker.prototype.postMessage = post;
    held.forEach((send) => send());
};
"""


@pytest.mark.parametrize("interruption", ["back", "forward", "Escape"])
def test_a_step_back_that_is_interrupted_leaves_a_place_that_the_user_knows(page, show, interruption):
    show(EXAMPLE)
    search(page, SOFTMAX)
    searched = rest(page)
    page.keyboard.press("e")
    rest(page)
    page.keyboard.press("r")
    overview = rest(page)
    page.evaluate(f"() => {{ {HOLD_LAYOUTS} }}")
    page.evaluate("history.back()")
    page.wait_for_selector("html[data-held]", state="attached")
    if interruption == "Escape":
        page.keyboard.press("Escape")
    else:
        page.evaluate(
            f"() => new Promise((done) => {{ onpopstate = () => done(); history.{interruption}(); }})"
        )
    page.evaluate("release()")
    expected = searched if interruption == "back" else overview
    assert rest(page) == expected
    page.reload()
    assert rest(page) == expected


@pytest.mark.parametrize("key", ["Escape", "r"])
def test_a_reload_that_is_interrupted_leads_to_the_first_screen(page, show, key):
    show(EXAMPLE)
    first = rest(page)
    page.keyboard.press("e")
    rest(page)
    page.add_init_script(HOLD_LAYOUTS)
    page.reload()
    page.wait_for_selector("html[data-held]", state="attached")
    assert page.evaluate("canvas.getContext('2d').getImageData(1, 1, 1, 1).data[0]") > 200
    page.keyboard.press(key)
    assert rest(page) == first


def test_expand_all_keeps_the_middle_of_the_screen(page, show):
    show(make_model(layers=60), depth=3)
    x, y = top_of(page, "encoder/layer.45")
    page.mouse.move(700, 450)
    page.mouse.wheel(x - 560, y - 440)  # so that the middle is beside the box, in its group
    settle(page)
    before = top_of(page, "encoder/layer.45")
    page.keyboard.press("e")
    settle(page)
    assert top_of(page, "encoder/layer.45") == pytest.approx(before, abs=1)


@in_both_browsers
def test_arrows_follow_an_edge_into_a_folded_group(page, show):
    show(EXAMPLE, depth=1)
    click(page, "input_ids")
    page.keyboard.press("ArrowDown")
    settle(page)
    assert selected(page) == ["/embeddings/Gather_1"] and "embeddings" not in closed_titles(page)


def test_the_panel_does_not_cover_the_clicked_box_or_keep_its_scroll_position(page, show):
    show(EXAMPLE)
    page.set_viewport_size({"width": 1440, "height": 400})
    page.keyboard.press("f")
    settle(page)
    page.mouse.move(700, 200)
    page.mouse.wheel(top_of(page, "embeddings")[0] - 1300, 0)
    settle(page)
    click(page, "embeddings")
    rest(page)
    panel = page.locator("#panel")
    assert top_of(page, "embeddings")[0] < panel.bounding_box()["x"] - 30
    panel.evaluate("(panel) => panel.scrollTo(0, 99)")
    assert panel.evaluate("(panel) => panel.scrollTop") > 0
    search(page, SOFTMAX)
    assert panel.evaluate("(panel) => [panel.scrollTop, panel.scrollHeight > panel.clientHeight]") == [
        0,
        True,
    ]


@in_both_browsers
def test_search_help_and_the_focus(page, show):
    show(EXAMPLE)
    search(page, "logits")
    search(page, SOFTMAX)
    assert selected(page) == [SOFTMAX]
    page.click("nav [popovertarget=help]")
    page.wait_for_selector("#help:popover-open")
    page.keyboard.press("Escape")
    page.wait_for_selector("#canvas:focus")
    assert not page.evaluate("Boolean(document.querySelector(':popover-open'))") and selected(page) == [
        SOFTMAX
    ]


def test_an_open_groups_title_stays_in_sight_and_folds_it(page, show):
    show(EXAMPLE)
    search(page, SOFTMAX)
    for _ in range(3):
        page.keyboard.press("+")
        settle(page)
    titles = page.evaluate("""async () => {
        const [{ titleAt }, { boxes }] = await Promise.all(["canvas/frames", "scene"].map((name) => import(`opscope/${name}.js`)));
        const found = {};
        for (let x = 0; x < 1000; x += 10) for (let y = 0; y < 800; y += 10) {
            const title = titleAt(x, y);
            if (title?.isOnChevron) found[boxes.name[title.box]] = [x, y + canvas.getBoundingClientRect().y];
        }
        return found;
    }""")
    assert {"encoder/layer.2", "encoder/layer.2/attention"} <= titles.keys()
    page.mouse.click(*titles["encoder/layer.2"])
    settle(page)
    assert "layer.2" in closed_titles(page) and 0 < top_of(page, "encoder/layer.2")[1] < 900


@pytest.mark.parametrize("spot", ["the chevron", "where the panel will be"])
def test_a_double_click_opens_a_group_wherever_its_second_click_lands(page, show, spot):
    show(EXAMPLE, depth=1)
    page.mouse.move(700, 200)
    page.mouse.wheel(top_of(page, "embeddings")[0] - 1250, 0)
    settle(page)
    x, y = top_of(page, "embeddings")
    if spot == "the chevron":
        width = "state.picture.rects[4 * state.picture.slotOf[boxes.title.indexOf('embeddings')] + 2]"
        x -= inside(page, f"({width} / 2 - 12) * camera.scale")
    page.mouse.dblclick(x, y + 14, delay=30)
    rest(page)
    assert "embeddings" not in closed_titles(page)
    assert page.evaluate("String(getSelection())") == ""


def test_the_keys_go_to_the_graph_after_a_click_on_the_toolbar(page, show):
    show(EXAMPLE, depth=1)
    click(page, "embeddings")
    page.click("#fit")
    page.keyboard.press("Enter")
    settle(page)
    assert "embeddings" not in closed_titles(page)


def cards(page, section):
    page.wait_for_selector("#panel .role:not(:empty)")
    return page.locator(f"#panel section:has(h3:text-is('{section}')) .tensor").all_inner_texts()


def test_operands_have_roles_and_omitted_ones_keep_their_places(page, show):
    model = parse("g (float[1,1,2,2] x) => (float[1,1,4,4] y) { y = Resize(x, , s) }")
    show(with_weights(model, s=np.float32([1, 1, 2, 2])))
    click(page, "Resize")
    assert [text.split()[:2] for text in cards(page, "Inputs")] == [
        ["X", "x"],
        ["roi", "omitted"],
        ["scales", "s"],
    ]


@needs_corpus
def test_a_tflite_lstms_operands_have_roles_that_fit_their_shapes(page, show):
    show(CORPUS / "tflite" / "trained_lstm.tflite")  # 28 features, 20 units, no peepholes or projection
    search(page, "unidirectional")
    operands = dict(text.split("\n", 1) for text in cards(page, "Inputs"))
    assert len(operands) == 24
    for pattern, count, expected in (
        ("input_to_*", 4, "[20, 28]"),
        ("recurrent_to_*", 4, "[20, 20]"),
        ("*_gate_bias", 4, "[20]"),
        ("*_state", 2, "[1, 20]"),
        ("cell_to_*", 3, "omitted"),
        ("projection_*", 2, "omitted"),
    ):
        assert [expected in operands[role] for role in fnmatch.filter(operands, pattern)] == [True] * count
    lines = inside(page, "boxes.lines[[...state.selected][0]]")
    assert lines == ["⟨20×28⟩", "⟨20×28⟩", "and 12 more weights", "+ TANH"]


@needs_corpus
def test_a_functions_inputs_are_the_calls_operands(page, show):
    model = onnx.load(TRICKY / "local_functions_nested.onnx")
    show(model, depth=9)
    click(page, "n_t")
    arguments = page.locator("#panel .argument").all_inner_texts()
    call = model.graph.node[0]
    assert f"= {call.input[0]}, operand 0 of {call.name}" in arguments


@needs_corpus
def test_each_result_in_a_function_leads_to_its_readers(page, show):
    show(TRICKY / "local_functions_nested.onnx", depth=9)
    for op in ("MatMul", "LeakyRelu", "Add"):
        click(page, op)
        assert "↓" in cards(page, "Outputs")[0]
    click(page, "x")
    page.keyboard.press("ArrowDown")
    settle(page)
    assert selected(page) != ["x"]


@needs_corpus
def test_an_operand_shows_the_weight_that_it_is_made_from(page, show):
    show(CORPUS / "tensorflow" / "gen_residual_frozen.pb")
    search(page, "functional/conv2d/convolution Conv2D")
    text = cards(page, "Inputs")[1]
    assert text.startswith("filter") and "float32[3, 3, 3, 4]" in text
    page.get_by_text("Show values").click()
    page.locator(".histogram").wait_for()
    assert sum(int(bar.get_attribute("title")) for bar in page.locator(".histogram i").all()) == 108


@needs_corpus
def test_an_operands_quantization_is_on_its_card(page, show):
    show(CORPUS / "tflite" / "keras_cnn_int8.tflite", depth=9)
    click(page, "CONV_2D")
    assert ["scale" in text for text in cards(page, "Inputs")[1:]] == [True, True]
    assert "input 1" not in page.inner_text("#panel")


def test_a_branch_shows_what_it_takes_from_outside_and_leads_there(page, show):
    model = parse("""g (float[4] x, bool c) => (float[4] y) { a = Relu(x)
        y = If<then_branch = t () => (float[4] r) { m = Mul(a, w) r = Neg(m) }, else_branch = e () => (float[4] s) { n = Abs(x) s = Neg(n) }>(c) }""")
    show(with_weights(model, w=np.ones(4, np.float32)), depth=9)
    search(page, "then_branch")
    assert [text.split()[:2] for text in cards(page, "From outside")] == [
        ["a", "float32[4]"],
        ["weight", "w"],
    ]
    page.locator("#panel").get_by_text("↓ Mul").first.click()
    settle(page)
    assert [text.split("\n")[0] for text in cards(page, "Inputs")] == ["A · from outside", "B · from outside"]
    page.locator("#panel").get_by_text("↑ Relu").click()
    assert selected(page) == ["a"]


def test_a_long_attribute_can_be_read_whole_and_copied(page, show):
    model = parse("g (float[2] x) => (float[2] y) { y = local.Mine(x) }")
    model.graph.node[0].attribute.append(onnx.helper.make_attribute("ids", range(500)))
    page.context.grant_permissions(["clipboard-read", "clipboard-write"])
    show(model)
    click(page, "Mine")
    page.get_by_text("Show whole").click()
    page.get_by_text("498, 499]").wait_for()
    page.get_by_text("Copy", exact=True).click()
    page.get_by_text("Copied.").wait_for()
    assert page.evaluate("navigator.clipboard.readText()") == str(list(range(500)))
