// The bar that shows the filters in force.

import { time, timeUnit } from "format.js";
import * as state from "state.js";
import { KEYS, distinctName } from "trace.js";
import { button, element, refill } from "widgets.js";

const HINT = "Choose a row, or drag across a chart, to filter every view.";

export function filterBar(trace) {
  const unit = timeUnit(trace.whole[1]);
  const message = element("span", { id: "message", role: "status" });
  const say = (text, kind) => Object.assign(message, { textContent: text, className: kind });

  /** The end that was typed holds, and the other gives way. */
  function typed({ target }) {
    const [start, end] = trace.whole;
    let [from, to] = inputs.map((input, at) => (input.value === "" ? trace.whole[at] : input.valueAsNumber * unit.size));
    if (from >= to) [from, to] = target === inputs[0] ? [from, end] : [start, to];
    if (from < end && to > start) trace.setRange(from, to);
    else say(`The accesses lie between ${time(start)} and ${time(end)}.`, "warning");
  }

  const inputs = ["from", "to"].map((id) => element("input", { id, type: "number", step: "any", onchange: typed }));
  const clear = button({ id: "clear", title: "Escape", onclick: () => trace.clear() }, "Show everything");
  const chips = element("span", { class: "choices" });
  const chip = (key) =>
    button({ class: "chip", "aria-pressed": true, onclick: () => trace.toggle(key, trace.chosen(key)) },
      `✕ ${key}: ${distinctName(trace.chosen(key), trace.rows[key])}`);
  state.onChange(() => {
    const range = trace.range;
    const decimals = Math.max(0, 3 - Math.floor(Math.log10((range[1] - range[0]) / unit.size)));
    inputs.forEach((input, end) => (input.value = +(range[end] / unit.size).toFixed(decimals)));
    refill(chips, KEYS.filter((key) => trace.chosen(key)).map(chip), clear);
    if (trace.totals("process").length) say(chips.children.length ? "" : HINT, "quiet minor");
    else say("No access passes these filters.", "warning");
  });
  addEventListener("keydown", ({ key, target }) => {
    if (key === "Escape" && target.type !== "search") trace.clear();
  });
  const times = element("span", {}, element("label", {}, "From ", inputs[0]), element("label", {}, " to ", inputs[1], ` ${unit.name}`));
  const bar = element("section", { id: "filters", class: "bar", "aria-label": "Filters" }, times, clear, chips, message);
  // What gets the focus must not hide under the bar.
  new ResizeObserver(() => (document.documentElement.style.scrollPaddingTop = `${bar.offsetHeight + 8}px`)).observe(bar);
  return bar;
}
