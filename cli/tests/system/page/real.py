"""Scenarios for the page of a real run. Its capture lies beside it, and HMTT names the command."""

import base64
import gzip
import json
import os
import subprocess
from collections import Counter
from itertools import pairwise
from pathlib import Path
from urllib.parse import unquote, urlparse

from playwright.sync_api import expect

CELLS = "rows => rows.map((row) => [...row.cells].map((cell) => cell.textContent))"


def command(page, *words):
    capture = Path(unquote(urlparse(page.url).path)).with_name("capture")
    return subprocess.check_output([os.environ["HMTT"], *words, capture], text=True)


def answer(page, *words):
    return json.loads(command(page, *words, "--json"))


def go(page, choices):
    page.evaluate("hash => { location.hash = hash }", choices)
    page.wait_for_function("hash => location.hash.slice(1) === hash", arg=choices)
    page.evaluate("new Promise(requestAnimationFrame)")


def number(text):
    return int(text.replace(",", "") or 0)


def table(page):
    page.locator("#traffic .scroll").dispatch_event("scroll")
    head, *rows = page.locator("#traffic tr").evaluate_all(CELLS)
    return [dict(zip(["Name", *head[1:]], row)) for row in rows]


def assert_equal(shown, rows, name=lambda row: row["name"]):
    """Each named row is the report's, and the others together are the rest of it."""
    keys = [(name(it), it["pid"], it["reads"], it["writes"]) for it in rows]
    expected = Counter(keys)
    waits = {(key, it["stall_ns"] > 0) for key, it in zip(keys, rows)}
    pooled = 0
    for row in shown:
        counts = number(row["Reads"]), number(row["Writes"])
        if row["Name"].startswith(("[smaller rows]", "[other objects from")):
            pooled += sum(counts)
            continue
        pid = int(row["Process"].rsplit("(")[-1][:-1]) if row["Process"] else None
        key = (row["Name"], pid, *counts)
        assert expected[key] > 0 and (key, row["Stall"] != "0 ns") in waits, row
        expected[key] -= 1
    rest = sum(
        (reads + writes) * times for (*_, reads, writes), times in expected.items()
    )
    assert pooled == rest and len(shown) > 1, (pooled, rest)
    assert expected[keys[0]] == 0


def tables(page):
    data = json.loads(gzip.decompress(base64.b64decode(page.text_content("#data"))))[
        "trace"
    ]
    expect(page.locator("#traffic [aria-pressed=true]")).to_have_text("site")
    joined = max(cube["joined"] for cube in data["cubes"])
    start, end = (data["edges_ns"][bin - bin % joined] for bin in (24, 1016))
    assert data["edges_ns"][-1] > 1.1e9 and start < end
    times = f"--from={start}ns", f"--to={end}ns"
    for key in ["site", "object", "line", "mapping", "process", "region"]:
        for choices, flags in [("", ()), (f"&from={start}&to={end}", times)]:
            go(page, f"by={key}{choices}")
            assert_equal(
                table(page), answer(page, "report", f"--by={key}", *flags)["rows"]
            )

    go(page, f"from={start}&to={end}")
    events = map(json.loads, command(page, "events", *times).splitlines())
    made = Counter((it["site"], it["pid"]) for it in events if it["kind"] == "alloc")
    counted = [row for row in table(page) if row["Allocations"]]
    assert sum(made.values()) > 1000 and len(counted) > 3
    for row in counted:
        pid = int(row["Process"].rsplit("(")[-1][:-1])
        assert number(row["Allocations"]) == made[row["Name"], pid], row

    # A child's own traffic, to objects that its parent allocated.
    go(page, "by=process")
    page.locator("#traffic").get_by_role("button", name="consumer").click()
    page.locator("#traffic").get_by_role("button", name="mapping", exact=True).click()
    rows = answer(page, "report", "--by=process,mapping")["rows"]
    rows = [it for it in rows if it["names"]["process"] == "consumer"]
    assert_equal(table(page), rows, lambda row: row["names"]["mapping"])

    go(page, "by=line")
    fields = Counter()
    for row in answer(page, "report", "--by=field")["rows"]:
        fields[row["name"]] += row["reads"] + row["writes"]
    shown = page.locator("#structures tbody tr").evaluate_all(CELLS)
    assert shown[0][:2] == ["Order.price", "bytes 8 to 15"], shown
    for name, _, reads, writes, _ in shown:
        assert number(reads) + number(writes) == fields[name], name
    expect(page.locator("#structures .layout").first).to_have_text("idpricenote")
    busiest = answer(page, "report", "--by=line")["rows"][0]
    line = page.locator("#source tr", has_text="total += orders[order].price")
    expect(line).to_contain_text(f"{busiest['reads']:,}")
    findings = answer(page, "findings")
    titles = [it["title"] for it in findings["findings"]]
    expect(page.locator("#findings h3")).to_have_text(titles)
    expect(page.locator("#findings > p")).to_have_text(findings["summary"])
    expect(page.locator("#title")).to_contain_text("sh -c ./sharing")


def charts(page):
    power = page.locator("#analysis-power svg > path").first.bounding_box()
    axis = page.locator("#analysis-power .axis .domain").first.bounding_box()
    assert abs(power["width"] - axis["width"]) < 8, (power, axis)
    expect(page.locator("#analysis-power")).to_contain_text("the highest of")

    tick = page.locator("#analysis-rows .axis .tick").nth(3)
    tick.scroll_into_view_if_needed()
    box = tick.locator("line").bounding_box()
    page.mouse.move(box["x"], box["y"] - 3)
    *_, bank = tick.text_content().split(".")
    expect(page.locator("#tooltip")).to_contain_text(f"bank: {bank}hits")

    parties = page.locator("#analysis-sharing .span").all_text_contents()
    assert [it.split()[0] for it in parties].count("consumer") == 1, parties
    legend = page.locator("#bandwidth .legend > *").all_text_contents()
    assert len(set(legend)) == len(legend) > 3, legend

    page.locator("#flame .frame[aria-label^='fields (']").click()
    assert "flame=" in page.url
    page.locator("#flame .frame[aria-label^='main (fields.c']").first.click()
    expect(page.locator("#filters .chip")).to_contain_text("site: main (fields.c")
    assert "flame=" not in page.url

    page.locator("#heatmap .plot").press("+")
    page.locator("#heatmap").get_by_role("button", name="physical").click()
    assert "from=" in page.url and "addresses=physical" in page.url


def address(page):
    first = page.locator("#traffic tbody tr").first
    page.click("#theme")
    page.locator("#findings").get_by_role("button").first.click()
    page.locator("#traffic").get_by_role("button", name="line", exact=True).click()
    page.fill("#traffic input", "total")
    for _ in range(2):
        expect(page.locator("#filters .chip")).to_contain_text("site: main (fields.c")
        expect(page.locator("#traffic tbody tr")).to_have_count(1)
        expect(first).to_contain_text("total_of_orders")
        expect(page.locator("html")).to_have_attribute("data-theme", "dark")
        page.reload()
    page.go_back()
    expect(first).to_contain_text("main (fields.c")
    page.go_back()
    expect(page.locator("#filters .chip")).to_have_count(0)

    def type_in(end, time):
        page.fill(end, str(time))
        page.press(end, "Enter")

    last = page.input_value("#to")
    type_in("#to", 0.2)
    type_in("#from", 0.5)
    assert (page.input_value("#from"), page.input_value("#to")) == ("0.5", last)
    type_in("#to", 99)
    assert (page.input_value("#from"), page.input_value("#to")) == ("0.5", last)
    type_in("#from", 99)
    expect(page.locator("#message")).to_contain_text("The accesses lie between")

    go(page, "site=1&from=500000000&to=500000001&search=x&by=nonsense&line=99999")
    expect(page.locator("#message")).to_have_text("No access passes these filters.")
    for chart in ["#bandwidth", "#flame"]:
        expect(page.locator(chart)).to_contain_text("Nothing passes the filters.")
    page.click("#clear")
    expect(page.locator("#traffic input")).to_have_value("")


def narrow(page):
    page.set_viewport_size({"width": 400, "height": 800})
    page.wait_for_function("() => document.documentElement.scrollWidth <= 400")
    for key in ["site", "object", "line"]:
        go(page, f"by={key}")
        assert page.locator("#traffic .scroll").evaluate(
            "it => it.scrollWidth <= it.clientWidth"
        )
    ticks = page.locator("#analysis-rows .axis").first.locator("text").all()
    boxes = [tick.bounding_box() for tick in ticks]
    assert all(a["x"] + a["width"] <= b["x"] for a, b in pairwise(boxes)), boxes
    touches = "it => getComputedStyle(it.parentNode).touchAction"
    assert page.locator("#heatmap .overlay").evaluate(touches) == "auto"


def keyboard(page):
    hidden = """() => {
      const [own, bar] = [document.activeElement, document.getElementById("filters")];
      const [box, cover] = [own, bar].map((it) => it.getBoundingClientRect());
      return !bar.contains(own) && box.top >= cover.top && box.bottom <= cover.bottom;
    }"""
    for stops in range(100):
        page.keyboard.press("Tab")
        if page.evaluate("!!document.activeElement.closest('#flame')"):
            break
    assert stops < 35, stops
    for _ in range(stops):
        page.keyboard.press("Shift+Tab")
        assert not page.evaluate(hidden)
    rows = page.locator("#traffic tbody button")
    rows.first.press("ArrowDown")
    page.keyboard.press("Enter")
    expect(rows.nth(1)).to_be_focused()
    expect(rows.nth(1)).to_have_attribute("aria-pressed", "true")
    page.locator("#filters .chip").press("Enter")
    expect(page.locator("#clear")).to_be_focused()
