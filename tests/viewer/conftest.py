import threading

import pytest
from browsing import CHROMIUM, chromium
from firefox import FIREFOX, firefox_page

import opscope
from opscope.viewer.server import Server


@pytest.fixture(scope="module")
def browser():
    if not CHROMIUM:
        pytest.skip("needs Chromium on PATH, or in $CHROMIUM")
    with chromium() as started:
        yield started


@pytest.fixture(scope="module")
def firefox(tmp_path_factory):
    if not FIREFOX:
        pytest.skip("needs Firefox on PATH")
    with firefox_page(tmp_path_factory.mktemp("firefox"), 1440, 900) as opened:
        yield opened


@pytest.fixture
def page(request):
    """In Chromium, unless the test is marked with `in_both_browsers`."""
    return request.getfixturevalue(getattr(request, "param", "chromium_page"))


@pytest.fixture
def chromium_page(browser):
    """Any page error, and any request to another host, fails the test."""
    opened = browser.new_page(viewport={"width": 1440, "height": 900})
    problems = []
    opened.on("pageerror", lambda error: problems.append(str(error)))
    opened.on("console", lambda message: message.type == "error" and problems.append(message.text))
    opened.on(
        "request",
        lambda r: (
            r.url.startswith(("http://127.0.0.1:", "file:", "data:", "blob:")) or problems.append(r.url)
        ),
    )
    yield opened
    opened.close()
    assert problems == []


@pytest.fixture
def show(page):
    servers = []

    def serve(model, fragment="", **options):
        servers.append(Server(opscope.view(model, **options)._site, "127.0.0.1", 0))
        threading.Thread(target=servers[-1].serve_forever, args=(0.01,), daemon=True).start()
        page.goto(servers[-1].url + fragment)
        page.wait_for_selector("html[data-ready][data-shapes]", state="attached")

    yield serve
    for server in servers:
        server.shutdown()
        server.server_close()
