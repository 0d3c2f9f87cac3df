import os
import shutil
import subprocess
import sys

import pytest

QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--no-first-run"]
OFFLINE = {
    "network.dns.disabled": "true",
    "network.proxy.type": 0,
    "network.manage-offline-status": "false",
    "network.captive-portal-service.enabled": "false",
    "network.connectivity-service.enabled": "false",
}


@pytest.fixture(scope="session")
def command():
    """Run the command in a process of its own, which lists its imports on standard error."""

    def run(*words):
        line = [sys.executable, "-X", "importtime", "-m", "isotrope", *map(str, words)]
        return subprocess.run(line, capture_output=True, text=True, check=True)

    return run


def installed(name):
    if not (program := shutil.which(name)):
        (pytest.fail if "CI" in os.environ else pytest.skip)(f"The page is tested in {name}, which is not on PATH.")
    return program


@pytest.fixture(scope="module")
def browser():
    from playwright.sync_api import sync_playwright

    chromium = installed("chromium")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=QUIET)


@pytest.fixture
def firefox(tmp_path):
    """Photograph a page in Debian's Firefox, which Playwright cannot drive."""

    def photograph(path):
        (profile := tmp_path / "profile").mkdir()
        (profile / "user.js").write_text("".join(f'user_pref("{name}", {value});\n' for name, value in OFFLINE.items()))
        line = [installed("firefox-esr"), "--headless", "--offline", "--no-remote", "--profile", profile]
        line += ["--window-size", "1160,1000", "--screenshot", png := tmp_path / "firefox.png", path.as_uri()]
        subprocess.run(line, env=os.environ | {"HOME": str(tmp_path)}, capture_output=True, check=True, timeout=120)
        return png

    return photograph


@pytest.fixture
def visit(browser):
    """Open a report. The test fails if the page logs an error, throws, or asks for anything outside itself."""
    context, faults = browser.new_context(offline=True, has_touch=True), []

    def opened(path, width=1160):
        page = context.new_page()
        page.set_viewport_size({"width": width, "height": 1000})
        page.on("console", lambda message: message.type == "error" and faults.append(message.text))
        page.on("pageerror", faults.append)
        page.on("request", lambda asked: asked.url.startswith(("data:", path.as_uri())) or faults.append(asked.url))
        page.goto(path.as_uri())
        return page

    yield opened
    context.close()
    assert not faults
