// Who communicates with whom: the parties in a column, joined by arcs that run clockwise.

import { clip } from "format.js";
import { explain, freshSvg } from "plots.js";
import { SERIES_COLOURS, element, swatch } from "widgets.js";

const ROW = 28;
const MOST_EDGES = 40;
const LABELS = 260;

export function communicationGraph(holder, records) {
  const party = (cell) => ({ text: cell.party ?? cell.text });
  const edges = records.slice(0, MOST_EDGES).map((edge) => ({ ...edge, from: party(edge.from), to: party(edge.to) }));
  const names = [...new Set(edges.flatMap(({ from, to }) => [from.text, to.text]))];
  const kinds = [...new Set(edges.map(({ kind }) => kind.text))];
  const colour = d3.scaleOrdinal(kinds, SERIES_COLOURS);
  holder.replaceChildren();
  const { svg, width } = freshSvg(holder, names.length * ROW + 8);
  const y = d3.scalePoint(names, [ROW / 2, (names.length - 0.5) * ROW]);
  const thickness = d3.scaleSqrt([0, d3.max(edges, (edge) => edge.count.number)], [1, 7]);
  const half = Math.min(LABELS, width / 2) / 2;

  const arc = ({ from, to, kind }) => {
    const [start, end] = [y(from.text), y(to.text)];
    // Downward edges lie on the right and upward ones on the left, so that none hides its reverse.
    const side = end >= start ? 1 : -1;
    const x = width / 2 + side * (half + 8);
    const bulge = Math.min(30 + Math.abs(end - start) / 2 + 24 * kinds.indexOf(kind.text), width / 2 - half);
    return `M${x},${start + 3 * side}C${x + side * bulge},${start} ${x + side * bulge},${end} ${x},${end - 3 * side}`;
  };
  svg.append("marker").attr("id", "arrow").attr("viewBox", "0 -5 10 10").attr("refX", 4).attr("orient", "auto")
    .attr("markerUnits", "userSpaceOnUse").attr("markerWidth", 12).attr("markerHeight", 12)
    .append("path").attr("d", "M0,-5L10,0L0,5").style("fill", "var(--quiet)");
  const links = svg.append("g").selectAll("path").data(edges).join("path").attr("class", "link").attr("d", arc).attr("marker-end", "url(#arrow)")
    .attr("stroke-width", (edge) => thickness(edge.count.number)).style("stroke", ({ kind }) => colour(kind.text));
  explain(links, ({ from, to, kind, count, bytes }) => [`${from.text} → ${to.text}`, `${kind.text}: ${count.text}`, bytes.number && bytes.text]);

  const nodes = svg.append("g").selectAll("g").data(names).join("g").attr("class", "span").attr("transform", (name) => `translate(${width / 2},${y(name)})`);
  nodes.append("rect").attr("x", -half).attr("y", -11).attr("width", 2 * half).attr("height", 22).attr("rx", 4);
  nodes.append("text").attr("text-anchor", "middle").attr("y", 4).text((name) => clip(name, 2 * half - 8));
  holder.append(element("div", { class: "legend" }, kinds.map((kind) => element("span", {}, swatch(colour(kind)), kind))));
}
