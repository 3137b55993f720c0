// A map of each busy structure: where its fields lie, and how much of the traffic begins in each.

import { LINE_BYTES, count, percent } from "format.js";
import * as state from "state.js";
import { button, card, element, note, refill, roving } from "widgets.js";

const MOST_STRUCTURES = 4;

export function structures(trace) {
  if (trace.rows.field.length < 2) return [];
  const maps = roving(element("div", {}));
  state.onChange(() => {
    const totals = trace.totals("field", "field");
    const all = d3.sum(totals, (total) => total.accesses);
    const found = d3.groups(totals.filter(({ row }) => row.number), ({ row }) => row.structure)
      .map(([index, fields]) => ({ ...trace.structures[index], fields, accesses: d3.sum(fields, (field) => field.accesses) }));
    const busy = d3.sort(found, ({ accesses }) => -accesses).filter(({ accesses }) => accesses >= all / 100).slice(0, MOST_STRUCTURES);
    refill(maps, busy.length ? busy.flatMap((structure) => mapOf(trace, structure, all)) : [note("No structure has 1% of the traffic that passes the filters.")]);
  });
  return card("structures", "Fields", [], maps, note("An access counts for the field that it touched first. Ticks mark each 64 bytes."));
}

function mapOf(trace, { name, size, members, fields, accesses }, all) {
  const box = (member) => {
    const share = d3.sum(fields.filter(({ row }) => row.member === member.number), (field) => field.accesses) / accesses;
    const bytes = member.size ?? size - member.offset;
    const style = `left: ${(100 * member.offset) / size}%; width: ${(100 * bytes) / size}%; --heat: ${share && 15 + 60 * share}%`;
    return element("span", { style, title: `${member.name}: ${bytes} bytes at ${member.offset}, ${percent(share)}` }, member.name);
  };
  const line = ({ row, reads, writes, accesses: own }) => {
    const member = members.find(({ number }) => number === row.member);
    const chosen = trace.chosen("field") === row;
    return element("tr", { class: chosen ? "chosen" : null },
      element("td", {}, button({ class: "plain name", "aria-pressed": chosen, onclick: () => trace.toggle("field", row) }, row.name)),
      element("td", { class: "minor" }, member.size ? `bytes ${member.offset} to ${member.offset + member.size - 1}` : `from byte ${member.offset}`),
      [reads, writes].map((number) => element("td", { class: "number" }, count(number))),
      element("td", { class: "number share", style: `--share: ${(100 * own) / accesses}%` }, percent(own / accesses)));
  };
  const head = ["Field", "Place", "Reads", "Writes", "Share"].map((title, column) =>
    element("th", { scope: "col", class: [null, "minor"][column] ?? (column ? "number" : null) }, title));
  return [
    element("h3", {}, `${name || "struct"}: ${count(size)} bytes, ${percent(accesses / all)} of the traffic`),
    element("div", { class: "layout", role: "img", "aria-label": `The layout of ${name}`, style: `--line: ${Math.max((100 * LINE_BYTES) / size, 1)}%` }, members.map(box)),
    element("table", { "aria-label": name }, element("thead", {}, element("tr", {}, head)), element("tbody", {}, fields.map(line))),
  ];
}
