"""Takes the README's screenshot of `reconciler dev`."""

import tempfile

from playwright.sync_api import expect, sync_playwright

from tests.support.outside import program
from tests.support.repo import PROJECT
from tests.support.serving import Serving

with (
    tempfile.TemporaryDirectory() as state,
    Serving(PROJECT / "manifests", "--state-dir", state, verb="dev") as serving,
    sync_playwright() as playwright,
):
    browser = playwright.chromium.launch(executable_path=program("chromium", "chromium-browser", "google-chrome"))
    page = browser.new_page(viewport={"width": 1200, "height": 560})
    page.goto(f"{serving.base}/#orders/get_order")
    widget = page.frame_locator("iframe")
    widget.get_by_role("button", name="Reject…").click()
    widget.get_by_label("Reason").fill("There is a spare desk upstairs.")
    widget.get_by_role("button", name="Reject the order").click()
    expect(page.get_by_role("log")).to_contain_text("result of ui/update-model-context")
    page.screenshot(path=PROJECT / "docs" / "dev.png")
