// Two sets of runs: the verdict, each run's value, and the changes with their intervals.

import { clip, percent } from "format.js";
import { Table } from "table.js";
import { REST_COLOUR, SERIES_COLOURS, bottomAxis, card, element, explain, freshSvg, note, plot, swatch } from "widgets.js";

const ROW = 26;
const LEFT = 240;
const MOST_ROWS = 20;
const amount = d3.format(",.6~r");
const change = d3.format("+,.4~r");
const VERDICT_COLOURS = { less: SERIES_COLOURS[0], more: SERIES_COLOURS[5] };
const SIDES = ["before", "after"];

export function comparison({ metric, result }) {
  const rows = [result.total, ...result.rows];
  const level = d3.format(".3~%")(result.confidence);
  const [changes, runs] = [plot("Changes"), plot("Runs")];
  const table = new Table("rows").show(columnsOf(level), rows);
  const legend = SIDES.map((side, at) => element("span", {}, swatch(SERIES_COLOURS[at]), `${side} (${["upper", "lower"][at]} dots)`));
  const nodes = [
    card("findings", "Findings", [], element("ul", { class: "findings" }, findingsOf(result, metric).map((text) => element("li", {}, text)))),
    card("changes", "What changed", [], changes, note(`Mean after less mean before, with its ${level} interval. Grey is not a detected difference.`)),
    card("runs", "Every run", [], runs, element("div", { class: "legend" }, legend)),
    card("rows", "All rows", table.search, table.node),
  ];
  const redraw = () => {
    drawChanges(changes, rows.slice(0, MOST_ROWS), metric);
    drawRuns(runs, rows.slice(0, MOST_ROWS), metric);
  };
  return { nodes, redraw };
}

function findingsOf({ total, rows, before, after, runs_needed }, metric) {
  const sentence = ({ name, verdict, before, after, difference }) => {
    const relative = before.value ? `${percent(Math.abs(difference.value) / before.value)} ` : "";
    const outcome = verdict in VERDICT_COLOURS ? relative + verdict : verdict;
    return `${name}: ${outcome} (${metric}: ${amount(before.value)} before, ${amount(after.value)} after).`;
  };
  const undecided = [total, ...rows].some((row) => row.verdict === "too few runs");
  return [
    ...[total, ...rows.filter((row) => row.verdict in VERDICT_COLOURS).slice(0, 5)].map(sentence),
    `${before.runs} runs against ${after.runs}, after dropping ${before.warmup} and ${after.warmup} as warm-up.`,
    ...(undecided ? [`With ${runs_needed} runs in each set, a change in any row could be detected.`] : []),
  ];
}

/** One labelled line for each row, over an axis that covers zero and `values`. */
function frame(holder, rows, values, title) {
  const bottom = rows.length * ROW;
  const { svg, width } = freshSvg(holder, bottom + 38);
  const left = Math.min(LEFT, width / 3);
  const x = d3.scaleLinear(d3.extent([0, ...values]), [left, width - 24]).nice();
  bottomAxis(svg, d3.axisBottom(x).ticks(width / 150, "~s"), bottom, title);
  svg.append("path").attr("class", "outline").attr("d", `M${x(0)},0V${bottom}`);
  const lines = svg.append("g").selectAll("g").data(rows).join("g").attr("transform", (_, at) => `translate(0,${(at + 0.5) * ROW})`);
  lines.append("text").attr("x", left - 12).attr("y", 4).attr("text-anchor", "end").text((row) => clip(row.name, left - 12));
  return { lines, x };
}

function drawChanges(holder, rows, metric) {
  const ends = ({ difference }) => difference.interval ?? [difference.value, difference.value];
  const { lines, x } = frame(holder, rows, rows.flatMap(ends), `Change (${metric})`);
  const colour = (row) => VERDICT_COLOURS[row.verdict] ?? REST_COLOUR;
  lines.append("path").attr("d", (row) => `M${x(ends(row)[0])},0H${x(ends(row)[1])}`).attr("stroke-width", 3).style("stroke", colour);
  const dots = lines.append("circle").attr("cx", (row) => x(row.difference.value)).attr("r", 5).style("fill", colour);
  explain(dots, (row) => [row.name, row.verdict, `${change(row.difference.value)} ${metric}`]);
}

function drawRuns(holder, rows, metric) {
  const values = rows.flatMap((row) => d3.extent([...row.values_before, ...row.values_after]));
  const { lines, x } = frame(holder, rows, values, `One run (${metric})`);
  SIDES.forEach((side, at) => {
    lines.append("g").style("fill", SERIES_COLOURS[at]).attr("fill-opacity", 0.6).selectAll("circle")
      .data((row) => row[`values_${side}`]).join("circle").attr("cx", x).attr("cy", at ? 4 : -4).attr("r", 4);
  });
}

function columnsOf(level) {
  const number = (title, value, text) => ({ title, value, text, number: true });
  return [
    { title: "Name", value: (row) => row.name },
    number("Before", (row) => row.before.value, amount),
    number("After", (row) => row.after.value, amount),
    number("Change", (row) => row.difference.value, change),
    number(`${level} interval`, (row) => row.difference.interval?.[0], (_, row) => row.difference.interval.map(change).join(" to ")),
    number("Corrected p", (row) => row.p_corrected, d3.format(".2~g")),
    { title: "Verdict", value: (row) => row.verdict },
  ];
}
