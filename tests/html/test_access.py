"""Contrast, the keyboard and a narrow screen, in every tab."""

import re
from dataclasses import replace

import pytest
from browsing import expect, long_test, needs_browser, open_tab
from handmade import report, together
from page_profiles import everything
from sampled_job import sampled

pytestmark = needs_browser
TABS = ("Summary", "Source", "Memory", "Calls", "Modules", "Operators", "Ranks", "Timeline", "Stacks")

# WCAG's ratio for each element with text. A frame's label lies over a shape, and not over a background.
CONTRASTS = r"""() => {
  const channels = (colour) => colour.match(/[\d.]+/g).map(Number);
  const over = ([r, g, b, a = 1], below) => [r, g, b].map((own, n) => a * own + (1 - a) * below[n]);
  const faded = (colour, node) => {
    const [r, g, b, a = 1] = channels(colour);
    let opacity = a;
    for (; node; node = node.parentElement) opacity *= getComputedStyle(node).opacity;
    return [r, g, b, opacity];
  };
  const ground = (node) => {
    const shape = node.matches("g") && node.querySelector(":scope > rect");
    if (shape) return faded(getComputedStyle(shape).fill, shape);
    return faded(getComputedStyle(node).backgroundColor, node);
  };
  const behind = (node) => (node ? over(ground(node), behind(node.parentElement)) : [255, 255, 255]);
  const linear = (value) => (value <= 10 ? value / 3294 : ((value / 255 + 0.055) / 1.055) ** 2.4);
  const light = ([r, g, b]) => 0.05 + 0.2126 * linear(r) + 0.7152 * linear(g) + 0.0722 * linear(b);
  const hasText = (node) => [...node.childNodes].some((child) => child.nodeType === 3 && child.data.trim());
  return [...document.querySelectorAll("#report *:not(:disabled, title)")].filter(hasText).map((node) => {
    const back = behind(node);
    const ratio = light(over(faded(getComputedStyle(node).color, node), back)) / light(back);
    return [Math.max(ratio, 1 / ratio), node.outerHTML.slice(0, 80)];
  });
}"""

# Notes what is wrong with each control as it takes the focus, and returns how many there are.
WATCH_FOCUS = """() => {
  const controls = [...document.querySelectorAll("main :is(a, button, input, select, summary, [tabindex])")];
  window.unreached = new Set(controls.filter((node) => !node.disabled && node.tabIndex >= 0));
  window.faults = [];
  document.onkeyup = () => {
    const node = document.activeElement;
    if (!unreached.delete(node)) return;
    const fault = (what) => faults.push(`${what}: ${node.outerHTML.slice(0, 80)}`);
    if (getComputedStyle(node).outlineStyle === "none") fault("no outline");
    if (!(node.ariaLabel || node.title || (node.labels?.[0] ?? node).textContent.trim())) fault("no name");
    const { top, height } = node.getBoundingClientRect();
    const tabs = document.querySelector("nav").getBoundingClientRect();
    if (top + Math.min(height, 20) <= tabs.bottom) fault("hidden");
  };
  return unreached.size;
}"""


@pytest.fixture(scope="module")
def text():
    tables = together(sampled(role="worker"), everything())
    return report(replace(tables, notices=("Something was dropped.",)), format="html")


@pytest.mark.parametrize("theme", ["light", "dark"])
def test_all_text_has_the_contrast_that_wcag_asks_for(show, text, theme):
    page = show(text, f"theme={theme}&line=7&search=smooth&select=Linear")
    faint = {}
    for name in TABS:
        open_tab(page, name)
        found = page.evaluate(CONTRASTS)
        assert len(found) > len(TABS)
        faint |= {element: (name, round(ratio, 2)) for ratio, element in found if ratio < 4.5}
    assert faint == {}


@long_test
def test_the_keyboard_reaches_every_control_which_then_is_named_outlined_and_in_sight(show, text):
    page = show(text)
    page.set_viewport_size({"width": 1280, "height": 400})
    for number, name in enumerate(TABS[:-1], 1):
        page.keyboard.press(str(number))
        expect(page.locator("nav [aria-current]")).to_have_text(name)
        page.locator("footer summary").focus()
        controls = page.evaluate(WATCH_FOCUS)
        assert controls
        for _ in range(controls):
            page.keyboard.press("Shift+Tab")  # backwards, as then a control can scroll under the tabs
        assert page.evaluate("[...faults, ...[...unreached].map(node => node.outerHTML)]") == []
        page.locator("footer summary").focus()  # a box for text would take the next digit


def test_the_keyboard_reaches_the_charts(show):
    page = show(everything())
    page.keyboard.press("3")
    page.locator(".chart").focus()
    for key in ("ArrowLeft", "+"):
        page.keyboard.press(key)
    expect(page.locator("h2", has_text="Alive at")).to_have_text("Alive at 483 ms 448 MiB in all")
    page.keyboard.press("4")
    page.locator(".flames").focus()
    for key in ("ArrowDown", "ArrowDown", "Enter"):
        page.keyboard.press(key)
    expect(page.locator(".details b")).to_have_text("smooth")
    expect(page).to_have_url(re.compile("frame=2"))
    page.keyboard.press("/")
    page.keyboard.type("1")
    expect(page.get_by_label("Search frames")).to_have_value("1")


def test_the_keyboard_chooses_a_stretch(show):
    page = show(sampled(), "view=timeline")
    page.locator(".lanes").focus()
    for key in ("+", "ArrowRight", "ArrowRight"):
        page.keyboard.press(key)
    page.keyboard.press("2")
    expect(page.locator(".stretch")).to_contain_text("From 500 ms to 1.000 s.")


def test_nothing_scrolls_sideways_on_a_phone(show, text):
    page = show(text)
    page.set_viewport_size({"width": 375, "height": 700})
    for name in TABS[:-1]:
        open_tab(page, name)
        expect(page.locator("tbody tr, .lane").first).to_be_attached()
        boxes = "[...document.querySelectorAll('html, .table')]"  # tables drop columns a frame after a resize
        page.wait_for_function(f"() => {boxes}.every(box => box.scrollWidth <= box.clientWidth + 1)")
