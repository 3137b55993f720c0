// One panel for each analysis that has data.

import { clip } from "format.js";
import { communicationGraph } from "graph.js";
import { MARGIN, bottomAxis, explain, freshSvg, leftAxis, plot, timeAxis } from "plots.js";
import * as state from "state.js";
import { Table } from "table.js";
import { SERIES_COLOURS, card, element, note, swatch } from "widgets.js";

const HEIGHT = 130;

/** The tables that say more as a picture, by analysis and table. */
const CHARTS = {
  "power timeline": powerChart,
  "rows banks": bankChart,
  "sharing edges": communicationGraph,
};

export function panels(trace) {
  if (trace.skipped_panels.length) {
    const commands = trace.skipped_panels.join(", ");
    return card("analyses", "Further analyses", [], note(`For a trace this long they would take three times as long as the rest of the page. Add --all-analyses to have them here, or ask \`hmtt analyze\` for one of ${commands}.`));
  }
  return trace.panels.map(({ name, title, summary, notes, tables }) =>
    card(
      `analysis-${name}`,
      title,
      note(`hmtt analyze ${name}, over the whole trace`),
      element("ul", {}, summary.map((text) => element("li", {}, text))),
      tables.map((table) => chartOf(trace, CHARTS[`${name} ${table.key}`], table)),
      tables.map(tableOf),
      notes.map((text) => note(text)),
    ),
  );
}

function chartOf(trace, chart, { title, columns, rows, joined }) {
  if (!chart) return null;
  const holder = plot(title);
  const records = rows.map((row) => Object.fromEntries(columns.map((key, at) => [key, row[at]])));
  let drawnWidth;
  state.onChange(() => {
    if (holder.clientWidth !== drawnWidth) chart(holder, records, trace);
    drawnWidth = holder.clientWidth;
  });
  return element("div", {}, holder, joined > 1 ? note(`Each step shows the highest of ${joined} intervals.`) : null);
}

/** A cell is `{text, number}`. The rows are drawn when the table is first opened. */
function tableOf({ title, headers, rows, left_out }) {
  const table = new Table(title);
  const columns = headers.map((title, at) => {
    const number = rows.some((row) => row[at].number != null);
    return { title, number, value: (row) => row[at][number ? "number" : "text"], text: (_, row) => row[at].text };
  });
  const more = left_out ? note(`${left_out} more rows are in the command's --json output.`) : null;
  const summary = element("summary", {}, title);
  return element("details", { ontoggle: () => table.show(columns, rows) }, summary, table.search, table.node, more);
}

function powerChart(holder, records, trace) {
  const sources = { total_mw: "model", meter_mw: "meter", rapl_mw: "RAPL" };
  const lines = Object.entries(sources)
    .map(([key, name], at) => ({ name, colour: SERIES_COLOURS[at], points: records.map((record) => [record.start_ns.number, record[key]?.number]) }))
    .filter(({ points }) => points.some(([, power]) => power != null));
  holder.replaceChildren();
  const { svg, width } = freshSvg(holder, HEIGHT + MARGIN.bottom);
  const x = d3.scaleLinear([trace.edges_ns[0], trace.edges_ns.at(-1)], [MARGIN.left, width - MARGIN.right]).clamp(true);
  const peak = d3.max(lines.flatMap(({ points }) => points), ([, power]) => power);
  const y = d3.scaleLinear([0, peak], [HEIGHT, 8]).nice(4);
  // The last step lasts to the end.
  lines.forEach(({ points }) => points.push([x.domain()[1], points.at(-1)[1]]));
  const line = d3.line(([at]) => x(at), ([, power]) => y(power)).defined(([, power]) => power != null).curve(d3.curveStepAfter);
  svg.selectAll("path").data(lines).join("path").attr("d", ({ points }) => line(points)).attr("fill", "none").attr("stroke-width", 2).style("stroke", ({ colour }) => colour);
  timeAxis(svg, x, HEIGHT);
  leftAxis(svg, d3.axisLeft(y).ticks(4), "Power (mW)");
  holder.append(element("div", { class: "legend" }, lines.map(({ name, colour }) => element("span", {}, swatch(colour), name))));
}

function bankChart(holder, ranked) {
  const parts = ["channel", "rank", "bank"];
  const records = d3.sort(ranked, ...parts.map((part) => (record) => record[part].number));
  const varying = parts.filter((part) => part === "bank" || new Set(records.map((record) => record[part].number)).size > 1);
  const outcomes = ["hits", "conflicts", "empty"];
  const layers = d3.stack().keys(outcomes).value((record, key) => record[key].number)(records);
  holder.replaceChildren();
  const { svg, width } = freshSvg(holder, HEIGHT + MARGIN.bottom);
  const x = d3.scaleBand(d3.range(records.length), [MARGIN.left, width - MARGIN.right]).padding(0.15);
  const y = d3.scaleLinear([0, d3.max(layers.at(-1), (point) => point[1])], [HEIGHT, 8]).nice(4);
  const bars = svg.selectAll("g").data(layers).join("g").style("fill", (layer) => SERIES_COLOURS[layer.index])
    .selectAll("rect").data((layer) => layer).join("rect")
    .attr("x", (_, at) => x(at)).attr("width", x.bandwidth()).attr("y", ([, top]) => y(top)).attr("height", ([low, top]) => y(low) - y(top));
  explain(bars, ({ data }) => Object.entries(data).map(([key, cell]) => `${key.replaceAll("_", " ")}: ${clip(cell.text, 300)}`));
  const ticks = d3.range(0, records.length, Math.ceil((16 * varying.length + 8) / x.step()));
  const label = (at) => varying.map((part) => records[at][part].text).join(".");
  bottomAxis(svg, d3.axisBottom(x).tickValues(ticks).tickFormat(label), HEIGHT, varying.join("."));
  leftAxis(svg, d3.axisLeft(y).ticks(4, "~s"), "Accesses");
  holder.append(element("div", { class: "legend" }, outcomes.map((name, at) => element("span", {}, swatch(SERIES_COLOURS[at]), name))));
}
