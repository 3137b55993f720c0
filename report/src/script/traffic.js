// The table of who causes the traffic.

import { LINE_BYTES, count, percent, shareOf, size, time } from "format.js";
import * as state from "state.js";
import { Table } from "table.js";
import { processOf } from "trace.js";
import { card, choices, note } from "widgets.js";

export function traffic(trace) {
  const has = (key) => trace.rows[key].some((row) => row.number && !row.name.startsWith("["));
  const by = choices("By", "by", ["site", "object", ...["line"].filter(has), "mapping", "process", ...["region"].filter(has)]);
  const table = new Table("traffic", {
    choose: ({ row }) => trace.toggle(by.value, row),
    isChosen: ({ row }) => trace.chosen(by.value) === row,
    searchName: "search",
  });
  const caption = note();

  state.onChange(() => {
    // A table is not filtered by its own choice, so that another row can be chosen.
    const [key, cube] = [by.value, trace.cube(by.value)];
    const [totals, bins] = [trace.totals(key, key), trace.binRange(cube)];
    const all = d3.sum(totals, (total) => total.accesses);
    const figure = (title, value, text, more) => ({ title, value, text, number: true, ...more });
    table.show([
      { title: key[0].toUpperCase() + key.slice(1), value: ({ row }) => row.name },
      { title: "Process", value: ({ row }) => processOf(row), minor: true },
      figure("Reads", (total) => total.reads, count),
      figure("Writes", (total) => total.writes, count),
      figure("Share", (total) => shareOf(total.accesses, all), percent, { share: true }),
      cube.cells.stall_ns && figure("Stall", (total) => total.stall_ns, time, { minor: true }),
      cube.cells.judged && figure("Used", usedOf, percent, { minor: true }),
      key === "object" && figure("Size", ({ row }) => row.bytes, size, { minor: true }),
      key === "site" && figure("Allocations", ({ row }) => allocations(trace, row, bins), count, { minor: true }),
    ].filter(Boolean), totals);
    const [from, to] = bins.map((bin) => time(trace.edges_ns[bin]));
    caption.textContent = `${count(all)} accesses from ${from} to ${to}. Each is one cache line of ${LINE_BYTES} bytes.`;
  });
  return card("traffic", "Who causes the traffic", [by, table.search], table.node, caption);
}

export const usedOf = ({ used_bytes, judged }) => (judged ? used_bytes / judged / LINE_BYTES : null);

/** An end of the range that the reader has left open takes in the time without accesses too. */
function allocations(trace, row, [first, end]) {
  const isInside = ([bin]) => (bin >= first || !state.get("from")) && (bin < end || !state.get("to"));
  return trace.allocations[row.number] && d3.sum(trace.allocations[row.number].filter(isInside), ([, count]) => count);
}
