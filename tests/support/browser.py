"""Chromium, showing widgets as a host does."""

import contextlib
import functools
import subprocess

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.support.backend import Backend
from tests.support.outside import NODE, node, program

_QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]

expect.set_options(timeout=30_000)


class Host:
    def __init__(self, page, origin):
        self.page = page
        self.origin = origin
        self.frame = page.frame_locator("iframe")

    def show(self, url, name, args=None, **more):
        return self.page.evaluate("show", {"url": url, "name": name, "args": args or {}, **more})

    def heard(self, method, times=1):
        """The params of each such message from the widget, once there are this many."""
        found = "([method]) => heard.filter((each) => each.method === method).map((each) => each.params)"
        self.page.wait_for_function(f"(given) => ({found})(given).length >= given[1]", arg=[method, times])
        return self.page.evaluate(found, [method])


def inside(page, script):
    """Runs the body of an async function in the widget that the page shows."""
    return page.frame_locator("iframe").locator("body").evaluate(f"async () => {{ {script} }}")


@functools.cache
def bundled(entry):
    bundle = f"require('esbuild').buildSync({{entryPoints: ['{entry}'], bundle: true, format: 'esm'}})"
    command = [node(), "--input-type=commonjs", "-e", bundle]
    return subprocess.run(command, cwd=NODE, check=True, capture_output=True).stdout


@pytest.fixture
def page():
    chromium = program("chromium", "chromium-browser", "google-chrome")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium, args=_QUIET)
        opened = browser.new_page(viewport={"width": 520, "height": 520})
        errors = opened.errors = []
        opened.on("pageerror", lambda error: errors.append(error.message))
        yield opened
        browser.close()
    assert errors == []


@pytest.fixture
def host(page):
    """The official AppBridge. Serve with `--allowed-origin host.origin` to let it call."""
    with _hosting(page, bundled("host.js")) as opened:
        yield opened


@pytest.fixture
def mcp_ui_host(page):
    with _hosting(page, bundled("mcp-ui-host.js")) as opened:
        yield opened


@contextlib.contextmanager
def _hosting(page, host_script):
    with Backend() as site:
        site.routes["/"] = lambda _: (
            200,
            b'<body><script type="module" src="/host.js"></script>',
            {"Content-Type": "text/html"},
        )
        site.routes["/host.js"] = lambda _: (200, host_script, {"Content-Type": "text/javascript"})
        page.goto(site.url)
        yield Host(page, site.url)
