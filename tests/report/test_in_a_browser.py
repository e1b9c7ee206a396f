import os
import shutil

import pytest

from mpcfed.report.sources import write_report
from tests.helpers import wait_until
from tests.report.results import ODD, write_study

FLAGS = (
    "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking"
    " --disable-component-update --disable-sync"
)


@pytest.fixture
def browser():
    webdriver = pytest.importorskip("selenium.webdriver")
    chromium, driver = shutil.which("chromium"), shutil.which("chromedriver")
    if not (chromium and driver):
        pytest.skip("chromium or chromedriver is not installed")
    options = webdriver.ChromeOptions()
    options.binary_location = chromium
    options.set_capability("goog:loggingPrefs", {"browser": "ALL"})
    as_root = hasattr(os, "geteuid") and os.geteuid() == 0
    for flag in FLAGS.split() + ["--no-sandbox"] * as_root:
        options.add_argument(flag)
    with webdriver.Chrome(options, webdriver.ChromeService(driver)) as chrome:
        yield chrome


@pytest.mark.slow
def test_a_report_shows_whole_on_a_wide_and_a_narrow_screen(tmp_path, browser):
    methods = {"federated": [0.8, 0.82], "central": [0.8, 0.83], "alone": [0.7, 0.71]}
    cases = [({}, methods), *(({"dp": "local", "epsilon": e}, methods) for e in (0.5, 8))]
    _, path = write_report(write_study(tmp_path, cases, ODD * 3, classes=[ODD, "b"]))
    run = browser.execute_script
    for width in 1200, 360:
        screen = {"width": width, "height": 900, "deviceScaleFactor": 1, "mobile": False}
        browser.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", screen)
        browser.get(path.as_uri())
        assert "<script>alert(1)</script>" in run("return document.querySelector('h1').innerText")
        assert run("return document.querySelector('h2').innerText") == "Conclusion"
        assert run("return document.querySelector('.answer').getBoundingClientRect().bottom") < 900
        assert run("return document.documentElement.scrollWidth") <= width
        pictures = run("return [...document.images].map(i => [i.naturalWidth, i.clientWidth])")
        assert len(pictures) == 7
        assert all(decoded and drawn >= 300 for decoded, drawn in pictures)
        assert run("return performance.getEntriesByType('resource').length") == 0
    browser.execute_cdp_cmd(
        "Browser.setDownloadBehavior", {"behavior": "allow", "downloadPath": str(tmp_path)}
    )
    browser.find_element("link text", "Results as CSV").click()
    wait_until(
        lambda: (tmp_path / "results.csv").exists() and (tmp_path / "results.csv").stat().st_size
    )
    assert (tmp_path / "results.csv").read_bytes() == path.with_suffix(".csv").read_bytes()
    assert browser.get_log("browser") == []
