// Traffic by allocation stack. Callers are above, and width is accesses.

import { clip, count, percent } from "format.js";
import { explain, freshSvg, plot, pressable } from "plots.js";
import * as state from "state.js";
import { processOf } from "trace.js";
import { card, note } from "widgets.js";

const ROW = 20;

export function flameGraph(trace) {
  const holder = plot("Traffic by allocation stack");
  state.onChange(() => {
    const root = d3.hierarchy(treeOf(trace), (node) => [...node.children.values()]).sum((node) => node.accesses);
    d3.partition()(root.sort((a, b) => b.value - a.value));
    const focus = root.find((node) => node.data.id === state.get("flame")) ?? root;
    const scale = holder.clientWidth / (focus.x1 - focus.x0);
    const nodes = [...focus.ancestors().slice(1), ...focus.descendants()].filter((node) => node.value && (node.x1 - node.x0) * scale >= 2);
    const { svg, width } = freshSvg(holder, ((d3.max(nodes, (node) => node.depth) ?? 0) + 1) * ROW, nodes.length);
    const x = d3.scaleLinear([focus.x0, focus.x1], [0, width]).clamp(true);
    const widthOf = (node) => x(node.x1) - x(node.x0);
    const { colourOf } = trace.palette("site");
    const largest = (node) => node.data.site ?? largest(node.children[0]);
    const marks = svg.selectAll("g").data(nodes).join("g").attr("class", "frame").attr("transform", (node) => `translate(${x(node.x0)},${node.depth * ROW})`);
    marks.append("rect").attr("width", widthOf).attr("height", ROW).style("fill", (node) => colourOf(node.depth && largest(node)));
    marks.append("text").attr("x", 4).attr("y", 14).text((node) => clip(node.data.name, widthOf(node) - 6));
    explain(marks, (node) => [node.data.name, `${count(node.value)} accesses, ${percent(node.value / root.value)}`]);
    pressable(marks, ({ data }) => (data.site ? trace.toggle("site", data.site) : state.set({ flame: data.id })));
  });
  const caption = note("Each bar calls those below it, and is as wide as the traffic to what they allocated. Choose a caller to zoom, or a site at the bottom to filter.");
  return card("flame", "Traffic by allocation stack", [], holder, caption);
}

function treeOf(trace) {
  const cube = trace.cube();
  const byLane = new Map();
  trace.eachCell(cube, (cell, lane) => byLane.set(lane, (byLane.get(lane) ?? 0) + cube.cells.reads[cell] + cube.cells.writes[cell]));
  const branch = (name, id) => ({ name, id, accesses: 0, children: new Map() });
  const root = branch("all", null);
  for (const [lane, accesses] of byLane) {
    const [process, stack, site] = ["process", "stack", "site"].map((key) => trace.rows[key][cube.lanes[key][lane]]);
    // The innermost frame is the site.
    const callers = [processOf(process) ?? "no single process", ...(stack.frames?.slice(0, -1) ?? [])];
    let node = root;
    callers.forEach((name, depth) => {
      if (!node.children.has(name)) node.children.set(name, branch(name, `${lane}.${depth}`));
      node = node.children.get(name);
    });
    if (!node.children.has(site)) node.children.set(site, { ...branch(site.name), site });
    node.children.get(site).accesses += accesses;
  }
  return root;
}
