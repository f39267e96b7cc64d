"""Chromium, showing widgets as a host does."""

import subprocess

import pytest
from playwright.sync_api import sync_playwright

from tests.support.backend import Backend
from tests.support.outside import NODE, node, program

_QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]


class Host:
    def __init__(self, page, origin):
        self.page = page
        self.origin = origin
        self.frame = page.frame_locator("iframe")

    def show(self, url, name, args=None, uri=None):
        return self.page.evaluate("show", {"url": url, "name": name, "args": args or {}, "uri": uri})


@pytest.fixture(scope="session")
def host_script():
    bundle = "require('esbuild').buildSync({entryPoints: ['host.js'], bundle: true, format: 'esm'})"
    return subprocess.run(
        [node(), "--input-type=commonjs", "-e", bundle], cwd=NODE, check=True, capture_output=True
    ).stdout


@pytest.fixture
def page():
    chromium = program("chromium", "chromium-browser", "google-chrome")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium, args=_QUIET)
        opened = browser.new_page(viewport={"width": 520, "height": 520})
        errors = []
        opened.on("pageerror", lambda error: errors.append(error.message))
        yield opened
        browser.close()
    assert errors == []


@pytest.fixture
def host(host_script, page):
    """Serve with `--allowed-origin host.origin` to let it call."""
    with Backend() as site:
        site.routes["/"] = lambda _: (
            200,
            b'<body><script type="module" src="/host.js"></script>',
            {"Content-Type": "text/html"},
        )
        site.routes["/host.js"] = lambda _: (200, host_script, {"Content-Type": "text/javascript"})
        page.goto(site.url)
        yield Host(page, site.url)
