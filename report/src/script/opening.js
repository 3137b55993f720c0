// What the reader sees first: the findings, and how far to trust them.

import { count, percent, shareOf } from "format.js";
import { REST_COLOUR, SERIES_COLOURS, button, card, element, swatch } from "widgets.js";

export function opening(trace) {
  return element("div", { class: "opening" }, findings(trace), trust(trace.trust));
}

function findings(trace) {
  const item = ({ title, evidence, advice, gain, site }) =>
    element("li", {},
      element("h3", {}, title),
      element("p", {}, evidence),
      element("p", { class: "advice" }, advice),
      element("p", {}, gain, " ", site && button({ class: "plain name", onclick: () => trace.toggle("site", trace.rows.site[site]) }, "Show only this data")));
  const list = trace.findings.length ? element("ol", {}, trace.findings.map(item)) : null;
  return card("findings", "Findings", [], list, trace.summary.map((text, at) => element("p", { class: list || at ? "quiet" : "advice" }, text)));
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
