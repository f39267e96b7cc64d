"""Real widgets, in Chromium, through the official AppBridge."""

import itertools

from playwright.sync_api import expect

from tests.support.outside import NODE
from tests.support.repo import server, tool


def test_a_built_widget_renders_calls_back_and_survives_its_own_edit(repo, serve, backend, host):
    html = (NODE / "node_modules/@modelcontextprotocol/server-basic-vanillajs/dist/mcp-app.html").read_bytes()
    ticks = itertools.count(1)
    backend.routes["/time"] = lambda _: (200, {"time": f"tick {next(ticks)}"})
    clock = tool("get-time", http={"url": f"{backend.url}/time"}, ui={"entry": "clock.html"})
    repo.commit({"shop.yaml": server(clock), "clock.html": html})
    serving = serve(repo.path, "--ref", "HEAD", "--allowed-origin", host.origin)

    first = host.show(serving.url(), "get-time")
    expect(host.frame.locator("#server-time")).to_have_text("tick 1")
    assert host.frame.locator("body").evaluate("window.__MCP_SERVER_ORIGIN__") == serving.base
    assert host.frame.locator("body").evaluate("document.compatMode") == "CSS1Compat"
    host.frame.get_by_role("button", name="Get Server Time").click()
    expect(host.frame.locator("#server-time")).to_have_text("tick 2")

    serving.applied(repo.commit({"clock.html": html.replace(b">Get Server Time<", b">Ask Again<")}))
    second = host.show(serving.url(), "get-time")
    expect(host.frame.locator("#get-time-btn")).to_have_text("Ask Again")
    assert second != first
    assert second.partition("?v=")[0] == first.partition("?v=")[0] == "ui://shop/clock.html"

    host.show(serving.url(), "get-time", uri=first)
    expect(host.frame.locator("#get-time-btn")).to_have_text("Get Server Time")
