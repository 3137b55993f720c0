// Addresses against time, drawn from a uniform sample of the accesses.

import { axisMaker } from "addresses.js";
import { address, clip, size, time } from "format.js";
import { Grid, HEIGHT, TOP, byAccesses, bySite } from "grid.js";
import { MARGIN, forPointers, freshSvg, hideTooltip, leftAxis, plot, showTooltip, timeAxis } from "plots.js";
import * as state from "state.js";
import { KEYS, processOf } from "trace.js";
import { button, card, choices, element, note } from "widgets.js";

const OUTLINES = 8;
/** Lower outlines would merge into a band. */
const LOWEST_OUTLINE = 16;
/** How many cells away a hover still finds an access. */
const REACH = 5;

export function heatMap(trace) {
  const canvas = element("canvas", {});
  const label = "Heat map. Plus and minus zoom, arrows move, Enter names the owner at the centre.";
  const holder = plot(label, { tabindex: 0, onkeydown, onblur: hideTooltip });
  holder.append(canvas);
  const views = trace.samples.virtual.some((line) => line != null) ? ["virtual", "physical"] : ["physical"];
  const view = choices("Addresses", "addresses", views, switchTo);
  const colour = choices("Colour by", "colour", ["accesses", "site"]);
  const legend = element("div", { class: "legend" });
  const caption = note();
  const axisOf = axisMaker(trace);
  let axis, axisKey, shown, grid;

  function draw() {
    const key = [view.value, ...KEYS.map(state.get)].join();
    if (key !== axisKey) [axis, axisKey] = [axisOf(view.value), key];
    shown = [state.number("low") ?? 0, state.number("high") ?? axis.length];
    const { svg, width } = freshSvg(holder, TOP + HEIGHT + MARGIN.bottom, axis.order.length);
    const x = d3.scaleLinear(trace.range, [MARGIN.left, width - MARGIN.right]);
    const y = d3.scaleLinear(shown, [TOP + HEIGHT, TOP]);
    grid = new Grid(trace, axis, x, y);
    const painter = colour.value === "site" ? bySite(trace, grid) : byAccesses(trace, grid);
    grid.paint(canvas, painter.colourOf);
    legend.replaceChildren(...painter.legend);
    caption.textContent = captionOf(trace, view.value);
    drawOutlines(svg, outlinesOf(trace, axis), x, y);
    timeAxis(svg, x, TOP + HEIGHT);
    leftAxis(svg, addressTicks(axis, y), `${view.value === "virtual" ? "Virtual" : "Physical"} address (bytes)`);
    const brush = forPointers(d3.brush()).extent([[MARGIN.left, TOP], [x.range()[1], TOP + HEIGHT]]).on("end", ({ selection }) => {
      if (!selection) return;
      const [[left, top], [right, bottom]] = selection;
      show([left, right].map(x.invert), [bottom, top].map(y.invert));
    });
    svg.append("g").call(brush).on("pointermove", (event) => describe(event, d3.pointer(event))).on("pointerleave", hideTooltip);
  }

  function show([from, to], [low, high]) {
    const length = Math.min(Math.max(high - low, 4), axis.length);
    const first = Math.min(Math.max(low, 0), axis.length - length);
    // A move stops at the trace's ends, and keeps its length.
    const shift = Math.max(trace.whole[0] - from, 0) - Math.max(to - trace.whole[1], 0);
    trace.setRange(from + shift, to + shift, zoomTo(length < axis.length && [first, first + length]));
  }

  /** The other view is zoomed to the accesses that this one shows. */
  function switchTo(addresses) {
    const visible = new Set(axis.order.filter((_, at) => axis.positions[at] >= shown[0] && axis.positions[at] < shown[1]));
    state.set({ addresses, ...zoomTo(state.get("low") && axisOf(addresses).extent((sample) => visible.has(sample))) });
  }

  /** Scales both ranges about their middles, and moves them by parts of their lengths. */
  function move(scale, right, up) {
    const moved = ([low, high], shift) =>
      [-0.5, 0.5].map((side) => (low + high) / 2 + (high - low) * (side * scale + shift));
    show(moved(trace.range, right), moved(shown, up));
  }

  function describe(at, point, reach = REACH) {
    const sample = grid.sampleNear(point, reach);
    if (sample == null) hideTooltip();
    else showTooltip(at, linesOf(trace, sample));
  }

  function onkeydown(event) {
    const moves = {
      "+": [0.5, 0, 0], "=": [0.5, 0, 0], "-": [2, 0, 0],
      ArrowLeft: [1, -0.25, 0], ArrowRight: [1, 0.25, 0], ArrowUp: [1, 0, 0.25], ArrowDown: [1, 0, -0.25],
    };
    if (event.ctrlKey || event.metaKey || event.altKey) return;
    if (event.key === "Enter") {
      const { x, y, width, height } = canvas.getBoundingClientRect();
      describe({ clientX: x + width / 2, clientY: y + height / 2 }, [MARGIN.left + width / 2, TOP + height / 2], HEIGHT);
    } else if (event.key in moves) {
      event.preventDefault();
      move(...moves[event.key]);
    }
  }

  state.onChange(draw);
  const zoom = element("span", { class: "choices" },
    button({ "aria-label": "Zoom in", onclick: () => move(0.5, 0, 0) }, "+"),
    button({ "aria-label": "Zoom out", onclick: () => move(2, 0, 0) }, "−"));
  return card("heatmap", "Addresses over time", [view, colour, zoom], holder, legend, caption);
}

const zoomTo = (ends) => ({ low: ends ? Math.floor(ends[0]) : null, high: ends ? Math.ceil(ends[1]) : null });

function captionOf({ samples }, view) {
  return [
    "A walk in order is one slanted line; a strided walk sweeps its object many times.",
    samples.weight > 1 && `Drawn from 1 access in ${d3.format(",.3~r")(samples.weight)}, taken at random.`,
    "Unused addresses are left out.",
    view === "virtual" && "Processes lie one above the other; kernel memory shows in the physical view.",
  ].filter(Boolean).join(" ");
}

function addressTicks(axis, y) {
  const positions = axis.order.length ? d3.quantize(d3.interpolate(...y.domain()), 6) : [];
  // A narrow page has no room for them.
  const label = (position) => (MARGIN.left > 100 ? address(axis.lines[axis.sampleNear(position)]) : "");
  return d3.axisLeft(y).tickValues(positions).tickFormat(label);
}

/** Each with the times of its first sample and its last. */
function outlinesOf(trace, axis) {
  const busiest = trace.totals("object").filter(({ row }) => row.bytes).slice(0, OUTLINES);
  const objectOf = trace.cubes.at(-1).lanes.object;
  return busiest.flatMap(({ row }) => {
    const belongs = (sample) => objectOf[trace.samples.lane[sample]] === row.number;
    const times = d3.extent(axis.order.filter(belongs), (sample) => trace.samples.time[sample]);
    return axis.clusters(belongs).map((ends) => ({ row, times, ends }));
  });
}

function drawOutlines(svg, outlines, x, y) {
  const [across, up] = [x.copy().clamp(true), y.copy().clamp(true)];
  const labelled = [];
  for (const { row, times, ends } of outlines) {
    const [[left, right], [bottom, top]] = [times.map(across), ends.map(up)];
    if (right - left < 3 || bottom - top < LOWEST_OUTLINE) continue;
    svg.append("rect").attr("class", "outline").attr("x", left).attr("y", top).attr("width", right - left).attr("height", bottom - top);
    if (labelled.some((other) => Math.abs(other.top - top) < LOWEST_OUTLINE && other.left < right && left < other.right)) continue;
    labelled.push({ left, right, top });
    // Bold letters are wider.
    svg.append("text").attr("class", "halo").attr("x", left + 6).attr("y", top + 14).text(clip(`${row.name} (${size(row.bytes)})`, 0.85 * (right - left - 10)));
  }
}

function linesOf(trace, sample) {
  const { samples } = trace;
  const [object, process, region, line] = ["object", "process", "region", "line"].map((key) => trace.rowOf(sample, key));
  const isNamed = (row) => !row.name.startsWith("[");
  return [
    object.name,
    object.site && !object.name.includes(object.site) && `allocated at ${object.site}`,
    processOf(process),
    `${samples.write[sample] ? "write" : "read"} at ${time(samples.time[sample])}${isNamed(line) ? ` by ${line.name}` : ""}`,
    isNamed(region) && `in region ${region.name}`,
    samples.virtual[sample] != null && `virtual ${address(samples.virtual[sample])}`,
    `physical ${address(samples.physical[sample])}`,
  ];
}
