// Addresses against time, drawn from a uniform sample of the accesses.

import { axisMaker } from "addresses.js";
import { address, clip, size, time } from "format.js";
import { Grid, HEIGHT, TOP, byAccesses, byOwner } from "grid.js";
import { MARGIN, button, card, choices, element, freshSvg, hideTooltip, leftAxis, note, plot, showTooltip, timeAxis } from "widgets.js";

const OUTLINES = 8;
/** How many cells away a hover still finds an access. */
const REACH = 5;

export function heatMap(trace) {
  const canvas = element("canvas", { style: `left: ${MARGIN.left + 1}px; top: ${TOP}px` });
  const label = "Heat map. Plus and minus zoom, arrows move, Enter names the owner at the centre.";
  const holder = plot(label, { tabindex: 0, onkeydown, onblur: hideTooltip });
  holder.append(canvas);
  const views = trace.samples.virtual.some((line) => line != null) ? ["virtual", "physical"] : ["physical"];
  const view = choices("Addresses", views, draw);
  const colour = choices("Colour by", ["accesses", "owner"], draw);
  const legend = element("div", { class: "legend" });
  const caption = note();
  const axisOf = axisMaker(trace);
  let axis, axisKey, shown, grid;

  function draw() {
    const key = [view.value, ...[...trace.chosen].map(([name, group]) => name + group.index)].join();
    if (key !== axisKey) [axis, axisKey, shown] = [axisOf(view.value), key, null];
    shown ??= [0, axis.length];
    const { svg, width } = freshSvg(holder, TOP + HEIGHT + MARGIN.bottom);
    const x = d3.scaleLinear(trace.range, [MARGIN.left, width - MARGIN.right]);
    const y = d3.scaleLinear(shown, [TOP + HEIGHT, TOP]);
    grid = new Grid(trace, axis, x, y);
    const painter = colour.value === "owner" ? byOwner(trace, grid) : byAccesses(trace, grid);
    grid.paint(canvas, painter.colourOf);
    legend.replaceChildren(...painter.legend);
    caption.textContent = captionOf(trace, view.value);
    drawOutlines(svg, outlinesOf(trace, axis, view.value), x, y);
    timeAxis(svg, x, TOP + HEIGHT);
    leftAxis(svg, addressTicks(axis, y), `${view.value === "virtual" ? "Virtual" : "Physical"} address (bytes)`);
    const brush = d3.brush().extent([[MARGIN.left, TOP], [x.range()[1], TOP + HEIGHT]]).on("end", ({ selection }) => {
      if (!selection) return;
      const [[left, top], [right, bottom]] = selection;
      show([left, right].map(x.invert), [bottom, top].map(y.invert));
    });
    svg.append("g").call(brush).on("pointermove", (event) => describe(event, d3.pointer(event))).on("pointerleave", hideTooltip);
  }

  function show(times, [low, high]) {
    const length = Math.min(Math.max(high - low, 4), axis.length);
    const first = Math.min(Math.max(low, 0), axis.length - length);
    shown = [first, first + length];
    trace.setRange(...times);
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

  trace.onChange(draw);
  trace.onClear(() => (shown = null));
  const zoom = element("span", { class: "choices" },
    button({ "aria-label": "Zoom in", onclick: () => move(0.5, 0, 0) }, "+"),
    button({ "aria-label": "Zoom out", onclick: () => move(2, 0, 0) }, "−"));
  return card("heatmap", "Addresses over time", [view, colour, zoom], holder, legend, caption);
}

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
  return d3.axisLeft(y).tickValues(positions).tickFormat((position) => address(axis.lines[axis.sampleNear(position)]));
}

function outlinesOf(trace, axis, view) {
  const busiest = trace.totals("object").filter(({ group }) => group.members[0].extent).slice(0, OUTLINES);
  return busiest.flatMap(({ group }) => {
    const { name, process, extent } = group.members[0];
    const stretches = view === "virtual"
      ? [axis.stretch(process, extent.first_line, extent.end_line)].filter(Boolean)
      : axis.clusters((sample) => trace.samples.holder[sample] === group.index);
    return stretches.map(([low, high]) => ({ name, low, high, ...extent }));
  });
}

function drawOutlines(svg, outlines, x, y) {
  const [across, up] = [x.copy().clamp(true), y.copy().clamp(true)];
  for (const { name, bytes, low, high, from_ns, to_ns } of outlines) {
    const [left, top] = [across(from_ns), up(high)];
    const [width, height] = [across(to_ns) - left, up(low) - top];
    if (width < 3 || height < 3) continue;
    svg.append("rect").attr("class", "outline").attr("x", left).attr("y", top).attr("width", width).attr("height", height);
    if (height < 16) continue;
    svg.append("text").attr("class", "halo").attr("x", left + 6).attr("y", top + 14).text(clip(`${name} (${size(bytes)})`, width - 10));
  }
}

function linesOf(trace, sample) {
  const { samples } = trace;
  const holder = trace.holders[samples.holder[sample]];
  const [virtual, region] = [samples.virtual[sample], samples.region[sample]];
  return [
    holder.name,
    holder.site && `allocated at ${holder.site}`,
    trace.processOf(holder),
    `${samples.write[sample] ? "write" : "read"} at ${time(samples.time[sample])}`,
    region && `in region ${trace.regions[region]}`,
    virtual != null && `virtual ${address(virtual)}`,
    `physical ${address(samples.physical[sample])}`,
  ];
}
