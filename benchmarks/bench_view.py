"""`opscope view` beside Netron, in Chromium. Needs `npm install` for dagre. Prints Markdown."""

from __future__ import annotations

import json
import re
import shutil
import socket
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import models
from measure import FIRST_RELEASE, Command, describe_machine, heading, opscope_at, row, verdict
from playwright.sync_api import Browser, Page

sys.path.append(str(Path(__file__).parent.parent / "tests" / "helpers"))
from browsing import chromium, inside, settle

REPEATS = 3
REPEATS_IN_TURN = 21
"""Two versions may differ by less than two runs of one do."""
PROGRAMS = Path(sys.executable).parent

# The page notes the time itself, as Playwright looks only every 0.1 to 0.5 s.
# It waits for the end of the next frame, as only that puts the graph on the screen.
NOTE_READY = """
const observer = new MutationObserver(() => {
  if (!document.querySelector("html[data-ready], body.default #canvas .node")) return;
  requestAnimationFrame(() => setTimeout(() => (document.documentElement.dataset.readyAt = Date.now())));
  observer.disconnect();
});
observer.observe(document, { attributeFilter: ["data-ready", "class"], subtree: true });
"""
RECORD_FRAMES = """() => {
    window.frameTimes = [];
    let last = performance.now();
    const tick = (now) => {
        frameTimes.push(now - last);
        last = now;
        window.eachFrame?.();
        requestAnimationFrame(tick);
    };
    requestAnimationFrame(tick);
}"""
PAN = """() => {
    frameTimes.length = 0;
    const step = () => (frameTimes.length % 60 < 30 ? 14 : -14);
    window.eachFrame = () => canvas.dispatchEvent(new WheelEvent("wheel", { deltaY: step() }));
}"""


@contextmanager
def opened(browser: Browser, tool: str | Command, path: Path) -> Iterator[tuple[Page, float]]:
    """The page, and the seconds from starting the process until the graph is painted.

    `tool` is `netron`, `opscope`, or the command of another version of that.
    """
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    context = browser.new_context(viewport={"width": 1440, "height": 900})
    if tool == "netron":
        address = f"http://127.0.0.1:{port}/"
        # The cookie spares it a question. It would report usage to other hosts.
        context.add_cookies([{"name": "consent", "value": "1", "url": address}])
        context.route(re.compile(r"^https?://(?!127\.0\.0\.1[:/])"), lambda route: route.abort())
        words = ["netron", without_links(path), "--host", "127.0.0.1"]
    else:
        words = [*([tool] if isinstance(tool, str) else tool), "view", path, "--no-browser"]
    page = context.new_page()
    page.add_init_script(NOTE_READY)
    start = time.time()
    command = [PROGRAMS / str(words[0]), *words[1:], "--port", str(port)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True) as process:
        try:
            if tool == "netron":
                wait_for_port(port)
                page.goto(address, wait_until="commit")
                page.wait_for_selector("body.default #canvas .node", state="attached", timeout=120_000)
            else:
                page.goto(process.stdout.readline().strip(), wait_until="commit")
                page.wait_for_selector("html[data-ready]", state="attached", timeout=120_000)
            yield page, int(page.get_attribute("html[data-ready-at]", "data-ready-at")) / 1000 - start
        finally:
            context.close()
            process.kill()


def without_links(path: Path) -> Path:
    """Netron does not follow the links of the Hugging Face cache."""
    real = path.resolve()
    return models.made(f"{real.stem[:16]}.copy.onnx", lambda copy: shutil.copyfile(real, copy))


def wait_for_port(port: int) -> None:
    for _ in range(2000):
        with socket.socket() as probe:
            if probe.connect_ex(("127.0.0.1", port)) == 0:
                return
        time.sleep(0.01)
    raise SystemExit("Netron did not start")


def seconds_to_open(browser: Browser, tool: str, path: Path) -> float:
    times = []
    for _ in range(REPEATS):
        with opened(browser, tool, path) as (_, seconds):
            times.append(seconds)
    return statistics.median(times)


def first_paint(browser: Browser) -> float:
    heading("Process start to painted graph", "opscope", "Netron", "Target")
    paths = {"MiniLM": models.minilm(), "Kokoro": models.kokoro()}
    ours = {name: seconds_to_open(browser, "opscope", path) for name, path in paths.items()}
    theirs = {name: seconds_to_open(browser, "netron", path) for name, path in paths.items()}
    row("MiniLM", f"{ours['MiniLM']:.2f} s", f"{theirs['MiniLM']:.2f} s", "none")
    faster = theirs["Kokoro"] / ours["Kokoro"]
    row(
        "Kokoro",
        f"{ours['Kokoro']:.2f} s",
        f"{theirs['Kokoro']:.2f} s",
        verdict(faster >= 6, f"6× (is {faster:.1f}×)"),
    )
    seconds = seconds_to_open(browser, "opscope", models.llama())
    row(
        "18,000 nodes",
        f"{seconds:.2f} s",
        "not run",
        verdict(3 * seconds <= theirs["Kokoro"], "a third of Netron's Kokoro"),
    )
    row(
        "109,000 nodes",
        f"{seconds_to_open(browser, 'opscope', models.llamas(6)):.2f} s",
        "not run",
        "opens: met",
    )
    return theirs["MiniLM"]


def beside_the_first_release(browser: Browser) -> None:
    heading("The same, taking turns", "Now", f"At {FIRST_RELEASE}", "Target")
    with tempfile.TemporaryDirectory() as folder:
        commands = [opscope_at(commit, Path(folder)) for commit in (None, FIRST_RELEASE)]
        for name, path in (
            ("MiniLM", models.minilm()),
            ("Kokoro", models.kokoro()),
            ("18,000 nodes", models.llama()),
        ):
            times: list[list[float]] = [[], []]
            for _ in range(1 + REPEATS_IN_TURN):  # the first fills the caches
                for command, own in zip(commands, times):
                    with opened(browser, command, path) as (_, seconds):
                        own.append(seconds)
            now, before = (statistics.median(own[1:]) for own in times)
            row(name, f"{now:.2f} s", f"{before:.2f} s", verdict(now <= before, "no slower"))


def expanded(browser: Browser, netron_minilm: float) -> None:
    heading("Expand all, 18,000 nodes", "Boxes", "Laid out in", "Longest frame meanwhile", "Target")
    pans = []
    for label, toggles in (("As shown by default", []), ("With shape arithmetic", ["#shapes"])):
        with opened(browser, "opscope", models.llama()) as (page, _):
            page.wait_for_selector("html[data-shapes]", state="attached", timeout=120_000)
            for toggle in toggles:
                page.click(toggle)
                settle(page)
            page.evaluate(RECORD_FRAMES)
            start = time.perf_counter()
            page.keyboard.press("e")
            page.wait_for_selector("html:not([data-busy])", state="attached", timeout=120_000)
            page.evaluate("new Promise(requestAnimationFrame)")
            seconds = time.perf_counter() - start
            longest = page.evaluate("Math.max(...frameTimes)")
            target = verdict(seconds <= netron_minilm, "Netron's MiniLM")
            row(
                label,
                f"{inside(page, 'state.picture.shown.length'):,}",
                f"{seconds:.2f} s",
                f"{longest:.0f} ms",
                target,
            )
            for zoom, keys in (
                (("readable", ""), ("far out", "------"), ("whole model", "f")) if toggles else ()
            ):
                page.evaluate("window.eachFrame = null")
                for key in keys:
                    page.keyboard.press(key)
                    settle(page)
                page.evaluate(PAN)
                page.wait_for_timeout(2500)
                pans.append((zoom, sorted(page.evaluate("frameTimes"))))
    heading("Panning that, with software rendering", "Median frame", "95th percentile")
    for zoom, frames in pans:
        row(zoom, f"{statistics.median(frames):.0f} ms", f"{frames[len(frames) * 95 // 100]:.0f} ms")


def crossings(browser: Browser) -> None:
    heading("Edge crossings", "Nodes", "opscope, in groups", "opscope, flat", "dagre, flat")
    for label, path, with_shapes in (
        ("MiniLM", models.minilm(), False),
        ("MiniLM with shape arithmetic", models.minilm(), True),
        ("ResNet-50", models.resnet50(), False),
    ):
        with opened(browser, "opscope", path) as (page, _):
            if with_shapes:
                page.click("#shapes")
            page.keyboard.press("e")
            settle(page)
            request = json.dumps(inside(page, "state.picture.request"))
        counted = subprocess.check_output(
            ["node", Path(__file__).with_name("crossings.js")], input=request, text=True
        )
        row(label, *json.loads(counted).values())


if __name__ == "__main__":
    with chromium() as started:
        describe_machine("opscope", "netron")
        print(f"Chromium {started.version}")
        netron_minilm = first_paint(started)
        beside_the_first_release(started)
        expanded(started, netron_minilm)
        crossings(started)
