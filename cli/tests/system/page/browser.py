"""Opens a page in Chromium and uses it: browser.py SCENARIO PAGE [SCREENSHOT]."""

import re
import shutil
import sys
from pathlib import Path

import real
from playwright.sync_api import expect, sync_playwright

HOSTILE = "</script><img onerror=alert(1) src=x>"
# How many times the painted cells of the heat map's rows start anew, at the median.
SWEEPS = """canvas => {
  const { width, height } = canvas, copy = new OffscreenCanvas(width, height).getContext("2d");
  copy.drawImage(canvas, 0, 0);
  const { data } = copy.getImageData(0, 0, width, height);
  const painted = (x, y) => data[4 * (y * width + x) + 3] > 0;
  const starts = (y) => d3.range(width).filter((x) => painted(x, y) && !(x && painted(x - 1, y))).length;
  return d3.median(d3.range(height).map(starts));
}"""


def row(page, name):
    return page.locator("#traffic tbody tr").filter(has_text=name)


def names(page):
    return page.locator("#traffic tbody td:first-child")


def press(page, section, name):
    page.locator(section).get_by_role("button", name=name, exact=True).click()


def shown_time(page):
    return float(page.input_value("#to")) - float(page.input_value("#from"))


def drag(page, selector, start, end):
    page.locator(selector).scroll_into_view_if_needed()
    box = page.locator(selector).bounding_box()
    for (across, down), act in [(start, page.mouse.down), (end, page.mouse.up)]:
        page.mouse.move(
            box["x"] + across * box["width"], box["y"] + down * box["height"], steps=2
        )
        act()


def walks(page):
    expect(page.locator("#findings li")).to_have_text(
        [re.compile("across the memory from make_grid.* 496 bytes apart.*Swap or tile")]
    )
    press(page, "#traffic", "object")
    press(page, "#bandwidth", "object")
    expect(page.locator("#trust")).to_contain_text("Nothing was lost")
    expect(row(page, "grid")).to_contain_text("279,000")
    for section, unit in [
        ("#bandwidth", "Bandwidth (GB/s)"),
        ("#heatmap", "Time (ms)"),
    ]:
        expect(page.locator(section)).to_contain_text(unit)
    expect(page.locator("#heatmap .halo")).to_have_text(["grid (1.892 MiB)"])
    expect(page.locator("#analysis-rows svg rect").first).to_be_attached()
    expect(page.locator("#analysis-sharing .link")).to_have_count(1)
    expect(page.locator("#analysis-dma")).to_have_count(0)
    page.locator("#analysis-rows summary", has_text="By object").click()
    expect(page.locator("#analysis-rows table", has_text="grid")).to_be_visible()

    # A region's bar chooses its time, in which the two walks look different.
    sweeps = {}
    for region in ["rows", "columns"]:
        page.locator(f"#bandwidth .span[aria-label^='{region},']").click()
        sweeps[region] = page.locator("#heatmap canvas").evaluate(SWEEPS)
        page.keyboard.press("Escape")
    assert sweeps["rows"] == 1 and sweeps["columns"] > 30, sweeps

    whole = shown_time(page)
    drag(page, "#heatmap canvas", (0.4, 0.3), (0.6, 0.7))
    assert 0.15 < shown_time(page) / whole < 0.25
    expect(names(page)).to_have_text(["grid"])
    page.locator("#heatmap .plot").press("Enter")
    owner = re.compile(
        "grid.*walker \\(10\\).*in region columns.*virtual 0x5.*physical 0x"
    )
    expect(page.locator("#tooltip")).to_contain_text(owner)
    page.locator("#heatmap .plot").press("+")
    assert 0.07 < shown_time(page) / whole < 0.13
    press(page, "#filters", "Show everything")
    expect(page.locator("#tooltip")).to_be_hidden()
    page.locator("#heatmap .overlay").hover()
    expect(page.locator("#tooltip")).to_contain_text(owner)
    press(page, "#heatmap", "physical")
    expect(page.locator("#heatmap")).to_contain_text("Physical address")

    drag(page, "#bandwidth .overlay", (0.995, 0.5), (0.985, 0.5))
    expect(names(page)).to_have_text([HOSTILE])
    page.keyboard.press("Escape")

    press(page, "#traffic", "Reads")
    press(page, "#traffic", "Reads")
    expect(names(page)).to_have_text([HOSTILE, "grid"])
    page.fill("#traffic input", "GRID")
    expect(names(page)).to_have_text(["grid"])
    page.fill("#traffic input", "")

    expect(page.locator("#flame .frame[aria-label^='make_grid']")).to_have_count(1)
    row(page, HOSTILE).get_by_role("button").press("Enter")
    expect(page.locator("#bandwidth .legend")).to_have_text(HOSTILE)
    expect(page.locator("#flame .frame[aria-label^='make_grid']")).to_have_count(0)
    expect(page.locator("#flame .frame").last).to_contain_text(HOSTILE)
    page.keyboard.press("Escape")

    background = "getComputedStyle(document.body).backgroundColor"
    light = page.evaluate(background)
    page.emulate_media(color_scheme="dark")
    expect(page.locator("body")).not_to_have_css("background-color", light)
    page.click("#theme")
    expect(page.locator("body")).to_have_css("background-color", light)


def part(page):
    for region, bars in [("columns", 1), ("rows", 0), ("elsewhere", 0)]:
        found = page.locator(f"#bandwidth .span[aria-label^='{region},']")
        expect(found).to_have_count(bars)


def filtered(page):
    expect(page.locator("#findings")).to_contain_text("at 6,400 MB/s on average")
    expect(page.locator("#trust")).to_contain_text(
        "left out 0 other reads and 1 writes"
    )
    expect(page.locator("#trust")).to_contain_text("The card was paused for 2.00 ms")
    expect(page.locator("#bandwidth .span", has_text="paused")).to_have_count(1)
    expect(page.locator("#analysis-power")).to_contain_text("mJ in 8.02 us")
    expect(page.locator("#analysis-cache")).to_contain_text("Unsure by site: 0%")


def many_objects(page):
    total = re.search("[0-9,]+(?= memory accesses)", page.text_content("#facts"))[0]
    expect(page.locator("#traffic > p")).to_contain_text(f"{total} accesses from")
    rows = page.locator("#traffic tbody tr")
    expect(rows).to_have_count(100)
    rows.last.scroll_into_view_if_needed()
    expect(rows.nth(300)).to_be_attached()


def without_panels(page):
    expect(page.locator("#analyses")).to_contain_text("--all-analyses")
    expect(page.locator("#analysis-rows")).to_have_count(0)


def with_panels(page):
    expect(page.locator("#analysis-rows")).to_have_count(1)


def comparison(page):
    expect(page.locator("#findings")).to_contain_text("Runs: 6 before, 6 after.")
    expect(page.locator("#findings")).to_contain_text("tracer's own accesses are left")
    expect(page.locator("#rows tbody tr").first).to_contain_text("902.5502.5−400")
    expect(page.locator("#runs .legend")).to_contain_text(re.compile("/900.*/500"))
    expect(page.locator("#findings")).to_contain_text(
        re.compile(re.escape(HOSTILE) + ": .*% less")
    )
    expect(page.locator("#runs circle")).to_have_count(2 * 12)
    expect(page.locator("#rows tbody tr")).to_have_count(2)


def events_only(page):
    expect(page.locator("#findings")).to_contain_text("no bus trace")
    expect(page.locator("#heatmap")).to_have_count(0)


def time(page):
    """For the benchmark."""
    print(page.get_attribute("html", "data-drawn-ms"))


def main(scenario, file, screenshot=None):
    url = Path(file).resolve().as_uri()
    troubles = []
    expect.set_options(timeout=60_000)
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page = browser.new_page(viewport={"width": 1200, "height": 1000})
        page.set_default_timeout(60_000)
        page.on("console", lambda message: troubles.append(message.text))
        page.on("pageerror", lambda error: troubles.append(error.stack))
        page.on(
            "dialog", lambda dialog: (troubles.append("a dialog"), dialog.dismiss())
        )
        requests = []
        page.on("request", lambda request: requests.append(request.url))
        try:
            page.goto(url)
            page.wait_for_selector("html[data-drawn-ms]", state="attached")
            if screenshot:
                top = {"x": 0, "y": 0, "width": 1200, "height": 1260}
                page.screenshot(path=screenshot, full_page=True, clip=top)
            {**vars(real), **globals()}[scenario](page)
        finally:
            assert not troubles, troubles
        assert {it for it in requests if not it.startswith("data:")} == {url}
        assert page.locator("img").count() == 0


main(*sys.argv[1:])
