// What the reader sees first: the findings, how far to trust them, and the filters in force.

import { count, percent, shareOf, timeUnit } from "format.js";
import { REST_COLOUR, SERIES_COLOURS, button, card, element, refill, swatch } from "widgets.js";

export function opening(trace) {
  return element("div", { class: "opening" }, findings(trace), trust(trace.trust));
}

function findings(trace) {
  const items = trace.findings.map(({ subject, text }) => {
    if (!subject) return element("li", {}, text);
    const group = trace.groupings[subject.by].groupOf[subject.index];
    const onclick = () => trace.toggle(subject.by, group);
    return element("li", {}, button({ class: "plain name", title: "Show only this", onclick }, subject.name), text);
  });
  return card("findings", "Findings", [], element("ul", { class: "findings" }, items));
}

function trust({ verdict, sound, shares, notes }) {
  const total = d3.sum(shares, (share) => share.accesses);
  const parts = shares
    .map((share, index) => ({ ...share, colour: SERIES_COLOURS[index] ?? REST_COLOUR }))
    .filter((part) => part.accesses);
  const stripe = (part) => element("span", { style: `flex: ${shareOf(part.accesses, total)}; background: ${part.colour}` });
  const entry = (part) =>
    element("span", { title: `${count(part.accesses)} accesses` }, swatch(part.colour), `${part.name} ${percent(part.accesses / total)}`);
  return card(
    "trust",
    "How far to trust them",
    [],
    element("p", { class: sound ? null : "warning" }, verdict),
    element("div", { class: "shares" }, parts.map(stripe)),
    element("div", { class: "legend" }, parts.map(entry)),
    element("ul", { class: "quiet" }, notes.map((text) => element("li", {}, text))),
  );
}

export function filterBar(trace) {
  const unit = timeUnit(trace.whole[1]);
  const typed = () => {
    const [from, to] = inputs.map((input) => input.valueAsNumber * unit.size);
    trace.setRange(...(from < to ? [from, to] : trace.range));
  };
  const inputs = ["from", "to"].map((id) => element("input", { id, type: "number", step: "any", onchange: typed }));
  const chips = element("span", { class: "choices" });
  const chip = ([name, group]) =>
    button({ class: "chip", "aria-pressed": true, onclick: () => trace.toggle(name, group) }, `✕ ${name}: ${group.name}`);
  const hint = element("span", { class: "quiet" }, "Drag across a chart, or choose a name or a row, to filter every view.");
  trace.onChange(() => {
    const decimals = Math.max(0, 3 - Math.floor(Math.log10((trace.range[1] - trace.range[0]) / unit.size)));
    inputs.forEach((input, end) => (input.value = +(trace.range[end] / unit.size).toFixed(decimals)));
    refill(chips, trace.chosen.size ? [...trace.chosen].map(chip) : [hint]);
  });
  addEventListener("keydown", ({ key, target }) => {
    if (key === "Escape" && target.type !== "search") trace.clear();
  });
  return element(
    "section",
    { id: "filters", class: "bar", "aria-label": "Filters" },
    element("span", {}, element("label", {}, "From ", inputs[0]), element("label", {}, " to ", inputs[1], ` ${unit.name}`)),
    button({ id: "clear", title: "Escape", onclick: () => trace.clear() }, "Show everything"),
    chips,
  );
}
