import os
import shutil

import pytest
from playwright.sync_api import sync_playwright

from sparkseq.report.page import write_report
from tests import support


@pytest.fixture
def trained(tmp_path):
    """Trains in this process, and returns the run."""

    def train(table, data=None, train=None, **sections):
        data, train = {"validation": 0.3} | (data or {}), {"backend": "torch"} | (train or {})
        run, _, _ = support.prepare(table, support.config(output=tmp_path, data=data, train=train, **sections))
        support.train_here(run)
        return run

    return train


@pytest.fixture(scope="module")
def browser():
    if not (chromium := shutil.which("chromium")):
        (pytest.fail if "SPARKSEQ_NEEDS_BROWSER" in os.environ else pytest.skip)("chromium is not on the PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=["--host-resolver-rules=MAP * ~NOTFOUND"])


@pytest.fixture
def opened(browser):
    """A run's report in the browser, which must ask for no other file and complain of nothing."""
    context, asked, complaints = browser.new_context(offline=True), [], []

    def open_report(run):
        write_report(run)
        page = context.new_page()
        page.on("request", lambda request: asked.append(request.url))
        page.on("console", lambda message: complaints.append(message.text))
        page.goto(f"file://{run.report}")
        return page

    yield open_report
    context.close()
    assert (len(asked), complaints) == (1, [])
