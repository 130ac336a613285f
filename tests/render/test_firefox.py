"""The pages in Firefox. Playwright cannot drive a stock build, so these tests use Selenium."""

import shutil
from importlib.util import find_spec
from pathlib import Path

import pytest

import gpufacts

EXAMPLES = Path(__file__).parents[2] / "examples"
# Selenium's codes for these keys.
ENTER, ESCAPE, END = "\ue007", "\ue00c", "\ue010"


@pytest.fixture(scope="module")
def firefox(need):
    program = need(shutil.which("firefox-esr") or shutil.which("firefox"), "Firefox")
    # Given no path, Selenium would download a driver.
    geckodriver = need(shutil.which("geckodriver"), "geckodriver")
    need(find_spec("selenium"), "Selenium")
    from selenium import webdriver

    options = webdriver.FirefoxOptions()
    options.binary_location = program
    options.add_argument("-headless")
    with webdriver.Firefox(options, webdriver.FirefoxService(geckodriver)) as driver:
        yield driver


def show(firefox, result, folder, width=1280):
    result.save(folder / "page.html")
    firefox.set_window_size(width, 800)
    firefox.get((folder / "page.html").as_uri())


def shown(firefox, selector):
    return firefox.execute_script(
        "return [...document.querySelectorAll(arguments[0])]"
        ".filter((element) => element.getBoundingClientRect().width)",
        selector,
    )


def texts(firefox, selector):
    return [element.text for element in shown(firefox, selector)]


def middle(element):
    box = element.rect
    return box["x"] + box["width"] / 2, box["y"] + box["height"] / 2


# Firefox's window is never narrower than 500 pixels, which already gets the layout for phones.
@pytest.mark.parametrize("width", [1280, 500])
def test_a_click_on_a_mark_selects_and_rings_it(firefox, tmp_path, width):
    from selenium.webdriver import ActionChains

    show(firefox, gpufacts.roofline(EXAMPLES / "h100-kernels.csv"), tmp_path, width)
    assert texts(firefox, "#details h2") == ["1. transpose_naive"]
    (mark,) = shown(firefox, '.panel > .mark.bound[data-rank="2"]')
    ActionChains(firefox).click(mark).perform()
    assert texts(firefox, "#details h2") == ["2. gemm_wmma"]
    (ring,) = shown(firefox, ".spotlight.selected circle")
    assert middle(ring) == pytest.approx(middle(mark), abs=3)
    assert firefox.execute_script("return document.documentElement.scrollWidth <= innerWidth")


def test_the_keyboard_filters_and_selects_a_traces_operators(firefox, tmp_path):
    from selenium.webdriver import ActionChains

    show(firefox, gpufacts.trace(EXAMPLES / "llama-step.json.gz"), tmp_path)
    shown(firefox, "#kernels td")[0].click()
    ActionChains(firefox).send_keys("/", "backward attention", ENTER, END).perform()
    assert len(shown(firefox, "#kernels tbody tr")) == 1
    ActionChains(firefox).send_keys("/", ESCAPE).perform()
    assert len(shown(firefox, "#kernels tbody tr")) > 50
    assert "attention_backward" in texts(firefox, "#details h2")[0]


def test_a_fleets_machines_sort_both_ways(firefox, tmp_path):
    show(firefox, gpufacts.fleet(EXAMPLES / "fleet"), tmp_path)
    for numbers in ("1234", "4321"):
        shown(firefox, "#machines th button")[0].click()
        assert texts(firefox, "#machines td:first-child") == [f"example{n}" for n in numbers]
