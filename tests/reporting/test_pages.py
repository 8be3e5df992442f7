"""Tests the 3D page and the report in a headless browser, using screenshots."""

import io
import os
import shutil
import time

import numpy as np
import pytest
from builders import INJECTION_TEXT
from PIL import Image, ImageColor
from selenium import webdriver
from selenium.webdriver import Keys
from selenium.webdriver.support.wait import WebDriverWait

from hmp_jax.reporting.scenes import OBSERVED_COLOURS, RUN_COLOURS, TARGET_COLOUR
from hmp_jax.reporting.viewer import viewer
from hmp_jax.runs.run_directory import read_results

pytestmark = pytest.mark.skipif(not shutil.which("chromedriver"), reason="needs chromedriver")
OBSERVED_COLOUR = OBSERVED_COLOURS[0]
FORECAST_COLOUR = RUN_COLOURS[0][0]
VIEWPORT_WIDTHS = {"desktop": 1100, "phone": 375}
VIEWPORT_HEIGHT = 740


class Browser:
    """A WebDriver with mouse input on "desktop" and touch input on "phone"."""

    def __init__(self, driver, device):
        self.driver = driver
        self.device = device

    def find_element(self, selector, index=0):
        return self.driver.find_elements("css selector", selector)[index]

    def get_text(self, selector, index=0):
        return self.find_element(selector, index).text

    def wait_until(self, condition):
        WebDriverWait(self.driver, 20, 0.03).until(lambda _: condition())

    def wait_for_redraw(self):
        script = "requestAnimationFrame(() => requestAnimationFrame(arguments[0]))"
        self.driver.execute_async_script(script)

    def capture_canvas(self):
        self.wait_for_redraw()
        png = self.find_element("canvas").screenshot_as_png
        return np.asarray(Image.open(io.BytesIO(png)).convert("RGB"))

    def find_pixels(self, colour):
        distances = abs(self.capture_canvas() - np.array(ImageColor.getrgb(colour))).sum(-1)
        return np.argwhere(distances < 9)

    def press_keys(self, *keys):
        webdriver.ActionChains(self.driver).send_keys(*keys).perform()
        self.wait_for_redraw()

    def send_gesture(self, steps):
        """Each step lists the (x, y) of every touch point."""
        event_types = ["touchStart", *["touchMove"] * (len(steps) - 1), "touchEnd"]
        for event_type, positions in zip(event_types, [*steps, []], strict=True):
            points = [{"x": x, "y": y, "id": index} for index, (x, y) in enumerate(positions)]
            event = {"type": event_type, "touchPoints": points}
            self.driver.execute_cdp_cmd("Input.dispatchTouchEvent", event)

    def drag_canvas(self):
        if self.device == "phone":
            self.send_gesture([[(100 + 30 * step, 400)] for step in range(5)])
        else:
            canvas = self.find_element("canvas")
            webdriver.ActionChains(self.driver).drag_and_drop_by_offset(canvas, 120, 0).perform()

    def zoom_out(self):
        if self.device == "phone":
            self.send_gesture([[(190 - dx, 400), (190 + dx, 400)] for dx in (90, 80, 70, 60)])
        else:
            event = {"type": "mouseWheel", "x": 500, "y": 300, "deltaX": 0, "deltaY": 100}
            for _ in range(3):
                self.driver.execute_cdp_cmd("Input.dispatchMouseEvent", event)

    def has_horizontal_overflow(self):
        width = self.driver.execute_script("return document.documentElement.scrollWidth")
        return width > VIEWPORT_WIDTHS[self.device]


@pytest.fixture(scope="module", params=list(VIEWPORT_WIDTHS))
def browser(request):
    is_phone = request.param == "phone"
    options = webdriver.ChromeOptions()
    for flag in (
        "--headless",
        "--disable-quic",
        "--no-first-run",
        "--disable-background-networking",
        "--disable-component-update",
        "--disable-sync",
    ):
        options.add_argument(flag)
    if hasattr(os, "geteuid") and os.geteuid() == 0:
        options.add_argument("--no-sandbox")
    metrics = {
        "width": VIEWPORT_WIDTHS[request.param],
        "height": VIEWPORT_HEIGHT,
        "deviceScaleFactor": 1,
        "mobile": is_phone,
    }
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("SE_OFFLINE", "true")
        service = webdriver.ChromeService(shutil.which("chromedriver"))
        with webdriver.Chrome(options, service) as driver:
            driver.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", metrics)
            driver.execute_cdp_cmd("Emulation.setTouchEmulationEnabled", {"enabled": is_phone})
            yield Browser(driver, request.param)
            assert not driver.get_log("browser")


@pytest.fixture(scope="module")
def page(scene):
    return viewer(scene)


@pytest.fixture
def tab(browser, page, tmp_path):
    """The browser, with the 3D page loaded."""
    page.save(tmp_path / "a.html")
    browser.driver.get((tmp_path / "a.html").as_uri())
    return browser


def test_page_is_small_and_self_contained_and_escapes_names(tab, page):
    assert len(page.html.encode()) < 300_000
    assert not tab.has_horizontal_overflow()
    assert tab.driver.title.startswith(INJECTION_TEXT)
    assert tab.get_text("h1").startswith(INJECTION_TEXT)
    assert tab.get_text("label", 1) == INJECTION_TEXT
    script = "return !window.hacked && !performance.getEntriesByType('resource').length"
    assert tab.driver.execute_script(script)


def test_past_and_future_differ_in_colour_and_figures_fit_canvas(tab):
    tab.press_keys(Keys.HOME)
    assert len(tab.find_pixels(OBSERVED_COLOUR)) > 200
    assert not len(tab.find_pixels(FORECAST_COLOUR))
    assert tab.get_text("output").startswith("observed")
    assert tab.find_element("#now").is_displayed()
    tab.press_keys(Keys.END)
    assert tab.get_text("output") == "forecast, +1000 ms"
    assert not len(tab.find_pixels(OBSERVED_COLOUR))
    pixels = np.concatenate([tab.find_pixels(FORECAST_COLOUR), tab.find_pixels(TARGET_COLOUR)])
    canvas_size = np.array(tab.capture_canvas().shape[:2])
    assert pixels.min() > 2
    assert (pixels.max(0) < canvas_size - 2).all()
    assert np.ptp(pixels[:, 0]) > canvas_size.min() / 2


def test_playback_resumes_after_pause_and_scrub(tab):
    tab.find_element("#play").click()
    paused_image = tab.capture_canvas()
    time.sleep(0.2)
    assert tab.get_text("#play") == "Play"
    assert (tab.capture_canvas() == paused_image).all()
    slider = tab.find_element("#timeline input")
    x_offset = slider.size["width"] * 0.4
    actions = webdriver.ActionChains(tab.driver)
    actions.move_to_element_with_offset(slider, x_offset, 0).click().perform()
    tab.wait_until(lambda: tab.get_text("output").startswith("forecast, +8"))
    tab.find_element("#play").click()
    tab.wait_until(lambda: tab.get_text("output").startswith("observed"))  # playback has looped


def test_camera_orbits_during_playback_and_persists_until_reset(tab):
    tab.press_keys(Keys.HOME)
    default_image = tab.capture_canvas()
    tab.press_keys(" ")
    tab.drag_canvas()
    assert tab.get_text("#play") == "Pause"
    tab.press_keys(Keys.HOME)
    assert (tab.capture_canvas() != default_image).mean() > 0.005
    unzoomed_pixels = tab.find_pixels(OBSERVED_COLOUR)
    tab.zoom_out()
    zoomed_pixels = tab.find_pixels(OBSERVED_COLOUR)
    assert 0.4 < np.ptp(zoomed_pixels[:, 0]) / np.ptp(unzoomed_pixels[:, 0]) < 0.8
    tab.press_keys(Keys.END, Keys.HOME)
    np.testing.assert_array_equal(tab.find_pixels(OBSERVED_COLOUR), zoomed_pixels)
    tab.press_keys("0")
    np.testing.assert_array_equal(tab.capture_canvas(), default_image)
    tab.press_keys("d")
    assert (tab.capture_canvas() != default_image).any()


def test_each_checkbox_changes_the_canvas(tab):
    tab.press_keys(Keys.END)
    for index in (3, 2, 0, 1):  # radii, samples, target, forecast
        previous_image = tab.capture_canvas()
        tab.find_element("label", index).click()
        assert (tab.capture_canvas() != previous_image).mean() > 0.002
    assert not len(tab.find_pixels(FORECAST_COLOUR))


def test_page_plays_in_notebook_iframe(browser, page, tmp_path):
    (tmp_path / "b.html").write_text(f'<meta charset="utf-8">{page._repr_html_()}', "utf-8")
    browser.driver.get((tmp_path / "b.html").as_uri())
    browser.driver.switch_to.frame(0)
    browser.wait_until(lambda: browser.get_text("output").startswith("forecast"))
    browser.driver.switch_to.default_content()


def test_report_starts_with_summary_and_shows_worst_action(browser, tiny_run):
    browser.driver.get((tiny_run / "report.html").as_uri())
    results = read_results(tiny_run)
    worst_action = max(results["windows"], key=lambda action: np.mean(results["mpjpe"][action]))
    summary = browser.get_text(".summary")
    table = browser.find_element(".comparison")
    assert not browser.has_horizontal_overflow()
    assert table.rect["y"] + table.rect["height"] < VIEWPORT_HEIGHT
    assert f"{results['mpjpe']['average'][9]:.1f} mm" in summary
    assert worst_action in summary
    assert "baseline" in table.text
    assert worst_action in browser.get_text("figcaption")
    assert worst_action in browser.find_element("figure img").get_attribute("alt")
    assert "steps of 16 windows" in browser.get_text("body")
