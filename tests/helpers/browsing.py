"""Driving the viewer in a real browser. The benchmarks use this too."""

import os
import shutil
from contextlib import contextmanager

CHROMIUM = os.environ.get("CHROMIUM") or next(
    filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None
)


@contextmanager
def chromium():
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=CHROMIUM)
        yield browser
        browser.close()


def inside(page, expression):
    """Evaluates JavaScript with the viewer's own `state`, `boxes` and `camera` at hand."""
    return page.evaluate(f"""async () => {{
        const [{{ state }}, {{ boxes }}, {{ camera }}] = await Promise.all(["state", "scene", "camera"].map((name) => import(`opscope/${{name}}.js`)));
        return {expression};
    }}""")


def wait_for_frames(page):
    """Scroll events and animations come with frames, of which a busy machine may draw none for a while."""
    page.evaluate(
        "() => new Promise((done) => requestAnimationFrame(() => requestAnimationFrame(() => done())))"
    )


def settle(page):
    """Waits until no layout is under way and the camera rests."""
    page.wait_for_selector("html[data-ready]:not([data-busy])", state="attached", timeout=60_000)
    before = None
    while before != (now := inside(page, "camera")):
        before = now
        page.wait_for_timeout(30)
        wait_for_frames(page)


def closed_titles(page):
    return inside(
        page,
        "state.picture.shown.filter((_, slot) => !state.picture.isOpen[slot]).map((box) => boxes.title[box])",
    )


def top_of(page, title):
    """The middle of the top edge of the box with that title or name, on the page."""
    x, y = inside(
        page,
        f"""(({{ shown, rects }}) => {{
            const at = 4 * shown.findIndex((box) => [boxes.title[box], boxes.name[box]].includes({title!r}));
            return [(rects[at] + rects[at + 2] / 2) * camera.scale + camera.x, rects[at + 1] * camera.scale + camera.y];
        }})(state.picture)""",
    )
    left, top = page.evaluate("(({ x, y }) => [x, y])(canvas.getBoundingClientRect())")
    return x + left, y + top


def click(page, title, **options):
    x, y = top_of(page, title)
    page.mouse.click(x, y + 8, **options)
    settle(page)


def search(page, text):
    page.keyboard.press("/")
    page.keyboard.type(text)
    page.keyboard.press("Enter")
    settle(page)


def selected(page):
    return inside(page, "[...state.selected].map((box) => boxes.name[box])")
