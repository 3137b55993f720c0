// The table of who causes the traffic.

import { count, percent, shareOf, size, time } from "format.js";
import { Table } from "table.js";
import { card, choices, note } from "widgets.js";

export function traffic(trace) {
  const keys = ["object", "site", "mapping", "process", ...(trace.cells.region.some(Boolean) ? ["region"] : [])];
  const by = choices("By", keys, draw);
  const table = new Table("traffic", {
    choose: (row) => trace.toggle(by.value, row.group),
    isChosen: (row) => trace.chosen.get(by.value) === row.group,
  });
  const caption = note();

  function draw() {
    // A table is not filtered by its own choice, so that another row can be chosen.
    const rows = trace.totals(by.value, by.value);
    const total = d3.sum(rows, (row) => row.accesses);
    const columns = [
      { title: by.value[0].toUpperCase() + by.value.slice(1), value: (row) => row.group.name },
      ...detailsOf(trace, by.value),
      { title: "Reads", value: (row) => row.reads, text: count, number: true },
      { title: "Writes", value: (row) => row.writes, text: count, number: true },
      { title: "Share", value: (row) => shareOf(row.accesses, total), text: percent, number: true, share: true },
    ];
    table.show(columns, rows);
    const [from, to] = trace.binRange().map((bin) => time(trace.binStart(bin)));
    caption.textContent = `${count(total)} accesses from ${from} to ${to}, each a 64-byte line. Strides are those of the whole trace.`;
  }

  trace.onChange(draw);
  return card("traffic", "Who causes the traffic", [by, table.search], table.node, caption);
}

function detailsOf(trace, by) {
  const holder = (row) => row.group.members[0];
  const process = { title: "Process", value: (row) => trace.processOf(holder(row)) };
  const details = {
    object: [
      { title: "Allocated at", value: (row) => holder(row).site },
      process,
      { title: "Size", value: (row) => holder(row).extent?.bytes, text: size, number: true },
      { title: "Stride", value: (row) => holder(row).stride, text: (bytes) => `${count(bytes)} B`, number: true },
    ],
    site: [{ title: "Allocations", value: (row) => holder(row).site_allocations, text: count, number: true }],
    mapping: [process],
  };
  return details[by] ?? [];
}
