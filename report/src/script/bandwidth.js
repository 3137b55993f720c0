// Bandwidth over time, stacked, under lanes of regions and phases.

import { LINE_BYTES, clip, rate, rateUnit, time } from "format.js";
import { MARGIN, explain, forPointers, freshSvg, hideTooltip, leftAxis, plot, pressable, showTooltip, timeAxis } from "plots.js";
import * as state from "state.js";
import { distinctName } from "trace.js";
import { REST_COLOUR, button, card, choices, element, refill, roving, swatch } from "widgets.js";

const HEIGHT = 150;
const LANE = 20;

export function bandwidth(trace) {
  const holder = plot("Bandwidth over time");
  const legend = roving(element("div", { class: "legend" }));
  const by = choices("Stack by", "stack", ["site", "object", "process"]);
  const op = choices("Count", "count", ["all", "reads", "writes"]);
  const lanes = lanesOf(trace);

  function draw() {
    const top = lanes.length * LANE + 8;
    const cube = trace.cube(by.value);
    const series = seriesOf(trace, cube, by.value, op.value);
    const { svg, width } = freshSvg(holder, top + HEIGHT + MARGIN.bottom, series.length);
    const x = d3.scaleLinear(trace.range, [MARGIN.left, width - MARGIN.right]).clamp(true);
    drawStack(svg, trace, cube, series, x, top);
    drawBrush(svg, trace, cube, series, x, top);
    lanes.forEach((lane, row) => drawLane(svg, trace, lane, x, row * LANE));
    timeAxis(svg, x, top + HEIGHT);
    const entry = ({ row, name, colour }) =>
      row
        ? button({ class: "plain", onclick: () => trace.toggle(by.value, row) }, swatch(colour), clip(name, 260))
        : element("span", {}, swatch(colour), name);
    refill(legend, series.map(entry));
  }

  state.onChange(draw);
  return card("bandwidth", trace.sampled ? "Bandwidth of the samples alone" : "Bandwidth over time", [by, op], holder, legend);
}

/** Bytes a second in each cell's first bin, for the largest rows and for the others together. */
function seriesOf(trace, cube, by, op) {
  const { top, colourOf } = trace.palette(by);
  const empty = () => new Float64Array(trace.counted_ns.length);
  const named = new Map(top.map((row) => [row.number, { row, name: distinctName(row, top), colour: colourOf(row), rates: empty() }]));
  const rest = { name: "others", colour: REST_COLOUR, rates: empty() };
  const { cells, lanes, joined } = cube;
  // Pauses, and the time outside a chosen region, are no part of a rate.
  const lengths = trace.counted_ns.map((_, bin) => bin % joined || d3.sum(trace.counted_ns.slice(bin, bin + joined)) || trace.edges_ns[bin + joined] - trace.edges_ns[bin] || 1);
  trace.eachCell(cube, (cell, lane) => {
    const accesses = (op === "writes" ? 0 : cells.reads[cell]) + (op === "reads" ? 0 : cells.writes[cell]);
    (named.get(lanes[by][lane]) ?? rest).rates[cells.bin[cell]] += (accesses * LINE_BYTES * 1e9) / lengths[cells.bin[cell]];
  });
  return [...named.values(), rest].filter((series) => series.rates.some(Boolean));
}

function drawStack(svg, trace, cube, series, x, top) {
  const [first, end] = trace.binRange(cube);
  // A step needs a point at its right edge too.
  const edges = d3.range(first, end + 1, cube.joined);
  const layers = d3.stack().keys(series).value((bin, { rates }) => rates[Math.min(bin, end - cube.joined)])(edges);
  const peak = d3.max(layers.at(-1) ?? [], (point) => point[1]) || 1;
  const unit = rateUnit(peak);
  const y = d3.scaleLinear([0, peak / unit.size], [top + HEIGHT, top]).nice(4);
  const area = d3.area().curve(d3.curveStepAfter).x((point) => x(trace.edges_ns[point.data]))
    .y0((point) => y(point[0] / unit.size)).y1((point) => y(point[1] / unit.size));
  svg.append("g").selectAll("path").data(layers).join("path").attr("class", "layer").attr("d", area).style("fill", (layer) => layer.key.colour);
  leftAxis(svg, d3.axisLeft(y).ticks(4), `Bandwidth (${unit.name})`);
}

function drawBrush(svg, trace, { joined }, series, x, top) {
  const [left, right] = x.range();
  const brush = forPointers(d3.brushX()).extent([[left, top], [right, top + HEIGHT]])
    .on("end", ({ selection }) => selection && trace.setRange(...selection.map(x.invert)));
  const describe = (event) => {
    const at = x.invert(d3.pointer(event)[0]);
    const bin = Math.floor((d3.bisectRight(trace.edges_ns, at) - 1) / joined) * joined;
    const busy = d3.sort(series.filter(({ rates }) => rates[bin]), ({ rates }) => -rates[bin]);
    const total = d3.sum(busy, ({ rates }) => rates[bin]);
    showTooltip(event, [`${rate(total)} at ${time(at)}`, ...busy.map(({ name, rates }) => `${name}: ${rate(rates[bin])}`)]);
  };
  svg.append("g").call(brush).on("pointermove", describe).on("pointerleave", hideTooltip);
}

function lanesOf(trace) {
  const levels = d3.sort(d3.groups(trace.spans, (span) => span.depth), ([depth]) => depth);
  const lanes = levels.map(([, spans], row) => ({ title: row ? "" : "Regions", spans }));
  const others = [{ title: "Phases", spans: trace.phases }, { title: "Paused", spans: trace.pauses }];
  return [...lanes, ...others.filter(({ spans }) => spans.length)];
}

function drawLane(svg, trace, { title, spans }, x, top) {
  const lane = svg.append("g").attr("transform", `translate(0,${top})`);
  lane.append("text").attr("class", "axis-title").attr("text-anchor", "end").attr("x", MARGIN.left - 8).attr("y", 14).text(title);
  const [from, to] = trace.range;
  const visible = spans.filter((span) => span.to_ns > from && span.from_ns < to);
  const width = (span) => Math.max(1, x(span.to_ns) - x(span.from_ns));
  const marks = lane.selectAll("g").data(visible).join("g").attr("class", "span").attr("transform", (span) => `translate(${x(span.from_ns)},1)`);
  marks.append("rect").attr("width", width).attr("height", LANE - 3).attr("rx", 2);
  marks.append("text").attr("x", 4).attr("y", 13).text((span) => clip(span.name, width(span) - 6));
  explain(marks, (span) => [span.name, `${time(span.from_ns)} to ${time(span.to_ns)}`]);
  pressable(marks, (span) => trace.setRange(span.from_ns, span.to_ns));
}
