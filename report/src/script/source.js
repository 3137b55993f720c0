// The busiest source lines, among their neighbours.

import { count, percent, time } from "format.js";
import * as state from "state.js";
import { usedOf } from "traffic.js";
import { button, card, element, note, refill, roving } from "widgets.js";

const MOST_LINES = 8;
const CONTEXT = 2;

export function source(trace) {
  if (!Object.keys(trace.files).length) return [];
  const listings = roving(element("div", {}));
  state.onChange(() => {
    const totals = trace.totals("line", "line");
    const all = d3.sum(totals, (total) => total.accesses);
    const files = d3.rollup(totals.filter(({ row }) => row.source), added, ({ row }) => row.source.file, ({ row }) => row.source.line);
    const lines = d3.sort([...files.values()].flatMap((file) => [...file.values()]), (line) => -line.accesses);
    const busiest = lines.filter((line, rank) => rank < MOST_LINES && (!rank || line.accesses >= all / 100));
    const listing = ([path, own]) => listingOf(trace, path, own, files.get(path), all);
    refill(listings, busiest.length ? d3.groups(busiest, ({ row }) => row.source.file).flatMap(listing) : [note("No access that passes the filters has a source line.")]);
  });
  return card("source", "Source lines", [], listings);
}

/** Several processes may run one line. It is chosen in the busiest. */
function added(totals) {
  const sums = Object.keys(totals[0]).filter((name) => name !== "row");
  return { row: totals[0].row, ...Object.fromEntries(sums.map((name) => [name, d3.sum(totals, (total) => total[name])])) };
}

function listingOf(trace, path, busiest, totals, all) {
  const { flaw, lines } = trace.files[path];
  const around = busiest.flatMap(({ row }) => d3.range(row.source.line - CONTEXT, row.source.line + CONTEXT + 1));
  const numbers = d3.sort(new Set(around)).filter((number) => number in lines || totals.has(number));
  const line = (number, at) => {
    const total = totals.get(number);
    const figures = total ? [count(total.reads), count(total.writes), percent(total.accesses / all), total.stall_ns && time(total.stall_ns), total.judged && percent(usedOf(total))] : [];
    const chosen = total && trace.chosen("line") === total.row;
    const label = total ? button({ class: "plain name", "aria-pressed": chosen, onclick: () => trace.toggle("line", total.row) }, `${number}`) : `${number}`;
    const gap = at && numbers[at - 1] < number - 1;
    return element("tr", { class: [gap && "after-gap", chosen && "chosen"].filter(Boolean).join(" ") },
      d3.range(5).map((column) => element("td", { class: column === 2 ? "number share" : "number minor", style: `--share: ${total ? (100 * total.accesses) / all : 0}%` }, figures[column] || "")),
      element("td", { class: "number" }, label),
      element("td", { class: "code" }, lines[number] ?? ""));
  };
  const head = ["Reads", "Writes", "Share", "Stall", "Used", "Line", ""].map((title, column) =>
    element("th", { scope: "col", class: [2, 5, 6].includes(column) ? "number" : "number minor" }, title));
  const table = element("table", { class: "listing", "aria-label": path }, element("thead", {}, element("tr", {}, head)), element("tbody", {}, numbers.map(line)));
  return [element("h3", {}, path, flaw && element("span", { class: "warning" }, ` ${flaw}`)), table];
}
