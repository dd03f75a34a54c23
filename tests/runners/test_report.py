import shutil

import pytest
from helpers import quick_keys, results_of, run_command
from playwright.sync_api import sync_playwright

from refpop.runners.api import train

BROWSER = next(filter(None, map(shutil.which, ["chromium", "chromium-browser", "google-chrome"])), None)
QUIET = ["--disable-quic", "--disable-background-networking", "--disable-component-update", "--disable-sync"]
MARKUP = "</script><img src=x onerror=alert(1)>$^$"


@pytest.fixture(scope="module")
def browser():
    if not BROWSER:
        pytest.skip("needs Chromium on the PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=BROWSER, args=QUIET)


def opened(browser, file):
    """The page, and everything it asked for or complained of."""
    page, trouble = browser.new_page(viewport={"width": 400, "height": 800}), []
    page.on("request", lambda request: request.url.startswith("data:") or trouble.append(request.url))
    for event in ("pageerror", "dialog", "console"):
        page.on(event, lambda what: trouble.append(str(what)))
    page.goto(file.as_uri())
    return page, trouble


def test_the_report_stands_alone_and_can_be_played(browser, mixed_run, tmp_path):
    file = tmp_path / "page.html"
    assert run_command(mixed_run, "--out", file, command="report") == 0
    page, trouble = opened(browser, file)
    assert len(page.locator("h2").all()) == 8
    assert f"{results_of(mixed_run)['test']['accuracy']:.3f}" in page.locator("strong").first.inner_text()
    assert page.evaluate("[...document.images].every(image => image.naturalWidth > 300)")
    assert page.evaluate("document.documentElement.scrollWidth") <= 400
    for game, offset, verdict in zip(page.locator(".game").all(), (0, 1), ("Right.", "Wrong."), strict=False):
        game.locator("button").nth((int(game.get_attribute("data-target")) + offset) % 6).click()
        assert game.locator(".verdict").inner_text() == verdict
    assert page.locator("#score").inner_text() == "You have won 1 of 2."
    assert trouble == [file.as_uri()]


@pytest.mark.slow
def test_fifty_agents_fit_in_ten_megabytes_and_names_stay_text(browser, features, tmp_path):
    keys = quick_keys(agents=[{"name": MARKUP}, {"name": "a", "count": 49}], train={"steps": 1})
    train(keys, {"evaluation.test_games": 50}, data=features, out=tmp_path, quiet=True)
    assert run_command(tmp_path, command="report") == 0
    assert (tmp_path / "report.html").stat().st_size < 10e6
    page, trouble = opened(browser, tmp_path / "report.html")
    assert MARKUP in page.locator("summary").all_inner_texts()
    assert len(trouble) == 1
