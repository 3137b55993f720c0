// Two sets of runs: the verdict, each run's value, and the changes with their intervals.

import { clip, percent, timeUnit } from "format.js";
import { bottomAxis, explain, freshSvg, plot } from "plots.js";
import * as state from "state.js";
import { Table } from "table.js";
import { REST_COLOUR, SERIES_COLOURS, card, element, note, swatch } from "widgets.js";

const ROW = 26;
const LEFT = 240;
const MOST_ROWS = 20;
const amount = d3.format(",.1~f");
const change = d3.format("+,.1~f");
const VERDICT_COLOURS = { less: SERIES_COLOURS[0], more: SERIES_COLOURS[5] };
const SIDES = ["before", "after"];

export function comparison({ metric, sets, notes, result }) {
  const rows = [result.total, ...result.rows];
  const level = d3.format(".3~%")(result.confidence);
  const [changes, runs] = [plot("Changes"), plot("Runs")];
  const table = new Table("rows").show(columnsOf(level, result.exact), rows);
  const legend = SIDES.map((side, at) => element("span", {}, swatch(SERIES_COLOURS[at]), `${side}: ${sets[at]} (${["upper", "lower"][at]} dots)`));
  const nodes = [
    card("findings", "Findings", [], element("ul", {}, findingsOf(result, metric).map((text) => element("li", {}, text))), notes.map((text) => note(text))),
    card("changes", "What changed", [], changes, note(result.exact ? "After less before." : `Mean after less mean before, with its ${level} interval. Grey is not a detected difference.`)),
    card("runs", "Every run", [], runs, element("div", { class: "legend" }, legend)),
    card("rows", "All rows", table.search, table.node),
  ];
  state.onChange(() => {
    drawChanges(changes, rows.slice(0, MOST_ROWS), metric);
    drawRuns(runs, rows.slice(0, MOST_ROWS), metric);
  });
  return nodes;
}

function findingsOf({ total, rows }, metric) {
  const sentence = ({ name, verdict, before, after, difference }) => {
    const relative = before.value ? `${percent(Math.abs(difference.value) / before.value)} ` : "";
    const outcome = verdict in VERDICT_COLOURS ? relative + verdict : verdict;
    return `${name}: ${outcome} (${metric}: ${amount(before.value)} before, ${amount(after.value)} after).`;
  };
  return [total, ...rows.filter((row) => row.verdict in VERDICT_COLOURS).slice(0, 5)].map(sentence);
}

/** One labelled line for each row, over an axis that covers zero and `values`. */
function frame(holder, rows, values, title, metric) {
  const bottom = rows.length * ROW;
  const { svg, width } = freshSvg(holder, bottom + 38);
  const left = Math.min(LEFT, width / 3);
  const x = d3.scaleLinear(d3.extent([0, ...values]), [left, width - 48]).nice();
  const unit = metric.endsWith(" in ns") && timeUnit(d3.max(x.domain(), Math.abs));
  const scaled = x.copy().domain(x.domain().map((value) => value / (unit.size ?? 1)));
  bottomAxis(svg, d3.axisBottom(scaled).ticks(width / 150, ",~f"), bottom, `${title} (${unit ? metric.replace(/ns$/, unit.name) : metric})`);
  svg.append("path").attr("class", "outline").attr("d", `M${x(0)},0V${bottom}`);
  const lines = svg.append("g").selectAll("g").data(rows).join("g").attr("transform", (_, at) => `translate(0,${(at + 0.5) * ROW})`);
  lines.append("text").attr("x", left - 12).attr("y", 4).attr("text-anchor", "end").text((row) => clip(row.name, left - 12));
  return { lines, x };
}

function drawChanges(holder, rows, metric) {
  const ends = ({ difference }) => difference.interval ?? [difference.value, difference.value];
  const { lines, x } = frame(holder, rows, rows.flatMap(ends), "Change", metric);
  const colour = (row) => VERDICT_COLOURS[row.verdict] ?? REST_COLOUR;
  lines.append("path").attr("d", (row) => `M${x(ends(row)[0])},0H${x(ends(row)[1])}`).attr("stroke-width", 3).style("stroke", colour);
  const dots = lines.append("circle").attr("cx", (row) => x(row.difference.value)).attr("r", 5).style("fill", colour);
  explain(dots, (row) => [row.name, row.verdict, `${change(row.difference.value)} ${metric}`]);
}

function drawRuns(holder, rows, metric) {
  const values = rows.flatMap((row) => d3.extent([...row.values_before, ...row.values_after]));
  const { lines, x } = frame(holder, rows, values, "One run", metric);
  SIDES.forEach((side, at) => {
    lines.append("g").style("fill", SERIES_COLOURS[at]).attr("fill-opacity", 0.6).selectAll("circle")
      .data((row) => row[`values_${side}`]).join("circle").attr("cx", x).attr("cy", at ? 4 : -4).attr("r", 4);
  });
}

function columnsOf(level, isExact) {
  const number = (title, value, text, minor) => ({ title, value, text, number: true, minor });
  return [
    { title: "Name", value: (row) => row.name },
    number("Before", (row) => row.before.value, amount),
    number("After", (row) => row.after.value, amount),
    number("Change", (row) => row.difference.value, change, true),
    !isExact && number(`${level} interval`, (row) => row.difference.interval?.[0], (_, row) => row.difference.interval.map(change).join(" to "), true),
    !isExact && number("Corrected p", (row) => row.p_corrected, d3.format(".2~g"), true),
    { title: "Verdict", value: (row) => row.verdict },
  ].filter(Boolean);
}
