// Traffic by allocation stack. Callers are above, and width is accesses.

import { clip, count, percent } from "format.js";
import { card, explain, freshSvg, note, plot, pressable } from "widgets.js";

const ROW = 20;

export function flameGraph(trace) {
  const holder = plot("Traffic by allocation stack");
  // The names from the root to the frame that fills the width.
  let zoom = [];

  function draw() {
    const root = d3.hierarchy(treeOf(trace), (node) => [...node.children.values()]).sum((node) => node.accesses);
    d3.partition()(root.sort((a, b) => b.value - a.value));
    const focus = zoom.reduce((node, name) => node.children?.find((child) => child.data.name === name) ?? node, root);
    const scale = holder.clientWidth / (focus.x1 - focus.x0);
    const nodes = [...focus.ancestors().slice(1), ...focus.descendants()].filter((node) => (node.x1 - node.x0) * scale >= 2);
    const { svg, width } = freshSvg(holder, ((d3.max(nodes, (node) => node.depth) ?? 0) + 1) * ROW);
    const x = d3.scaleLinear([focus.x0, focus.x1], [0, width]).clamp(true);
    const widthOf = (node) => x(node.x1) - x(node.x0);
    const { colourOf } = trace.palette("object");
    const largest = (node) => (node.children ? largest(node.children[0]) : node.data.group);
    const marks = svg.selectAll("g").data(nodes).join("g").attr("class", "frame").attr("transform", (node) => `translate(${x(node.x0)},${node.depth * ROW})`);
    marks.append("rect").attr("width", widthOf).attr("height", ROW).style("fill", (node) => colourOf(node.depth && largest(node)));
    marks.append("text").attr("x", 4).attr("y", 14).text((node) => clip(node.data.name, widthOf(node) - 6));
    explain(marks, (node) => [node.data.name, `${count(node.value)} accesses, ${percent(node.value / (root.value || 1))}`]);
    pressable(marks, (node) => {
      if (node.data.group) return trace.toggle("object", node.data.group);
      zoom = node.ancestors().reverse().slice(1).map(({ data }) => data.name);
      draw();
    });
    marks.filter((node) => widthOf(node) < 40).attr("tabindex", -1);
  }

  trace.onChange(draw);
  trace.onClear(() => (zoom = []));
  const caption = note("Each bar is a caller of those below it, and as wide as the traffic to what they allocated. Choose a caller to zoom, or an object to filter.");
  return card("flame", "Traffic by allocation stack", [], holder, caption);
}

function treeOf(trace) {
  const branch = (name) => ({ name, accesses: 0, children: new Map() });
  const root = branch("all");
  for (const { group, accesses } of trace.totals("object")) {
    const holder = group.members[0];
    let node = root;
    for (const name of [trace.processOf(holder) ?? "no process", ...holder.stack]) {
      if (!node.children.has(name)) node.children.set(name, branch(name));
      node = node.children.get(name);
    }
    node.children.set(group, { ...branch(holder.name), accesses, group });
  }
  return root;
}
