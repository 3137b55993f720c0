// The parts that every chart is made of.

import { timeUnit } from "format.js";
import { element, roving } from "widgets.js";

const isNarrow = () => innerWidth < 600;
export const MARGIN = {
  get left() {
    return isNarrow() ? 62 : 132;
  },
  right: 16,
  bottom: 36,
};

const tooltip = document.getElementById("tooltip");

export function showTooltip({ clientX, clientY }, lines) {
  tooltip.replaceChildren(...lines.filter(Boolean).map((line) => element("div", {}, line)));
  tooltip.hidden = false;
  const beside = (at, extent, limit) => Math.max(0, at + 28 + extent > limit ? at - 14 - extent : at + 14);
  tooltip.style.left = `${beside(clientX, tooltip.offsetWidth, innerWidth)}px`;
  tooltip.style.top = `${beside(clientY, tooltip.offsetHeight, innerHeight)}px`;
}

export function hideTooltip() {
  tooltip.hidden = true;
}

/** Gives the marks of a D3 selection a tooltip, under the pointer and under the keyboard's focus. */
export function explain(marks, lines) {
  marks
    .attr("data-stop", "")
    .attr("aria-label", (datum) => lines(datum).filter(Boolean).join(", "))
    .on("pointermove", (event, datum) => showTooltip(event, lines(datum)))
    .on("focus", ({ target }, datum) => {
      const { x, bottom } = target.getBoundingClientRect();
      showTooltip({ clientX: x, clientY: bottom }, lines(datum));
    })
    .on("pointerleave blur", hideTooltip);
}

/** Makes the marks of a D3 selection act on a click, Enter or Space. */
export function pressable(marks, action) {
  marks.attr("role", "button").on("click keydown", (event, datum) => {
    if (event.type === "keydown" && !["Enter", " "].includes(event.key)) return;
    event.preventDefault();
    // The action redraws the mark, so the focus moves to its plot rather than to nowhere.
    event.currentTarget.closest(".plot").focus({ preventScroll: true });
    hideTooltip();
    action(datum);
  });
}

export const plot = (label, attributes = {}) =>
  roving(element("div", { class: "plot", role: "group", "aria-label": label, tabindex: -1, ...attributes }));

/** An empty drawing as wide as `holder`, in place of its last one. It says so if it will have no content. */
export function freshSvg(holder, height, hasContent = true) {
  const width = holder.clientWidth;
  d3.select(holder).select("svg").remove();
  const svg = d3.select(holder).append("svg").attr("width", width).attr("height", height);
  if (!hasContent) svg.append("text").attr("class", "halo").attr("text-anchor", "middle").attr("x", width / 2).attr("y", height / 2 + 4).text("Nothing passes the filters.");
  return { svg, width };
}

/** A finger scrolls the page instead. */
export const forPointers = (brush) => brush.touchable(false);

function axisTitle(svg, title, transform) {
  svg.append("text").attr("class", "axis-title").attr("text-anchor", "middle").attr("transform", transform).text(title);
}

export function bottomAxis(svg, axis, y, title) {
  svg.append("g").attr("class", "axis").attr("transform", `translate(0,${y})`).call(axis);
  axisTitle(svg, title, `translate(${d3.mean(axis.scale().range())},${y + 33})`);
}

export function leftAxis(svg, axis, title) {
  svg.append("g").attr("class", "axis").attr("transform", `translate(${MARGIN.left},0)`).call(axis);
  axisTitle(svg, title, `translate(10,${d3.mean(axis.scale().range())}) rotate(-90)`);
}

export function timeAxis(svg, x, y) {
  const unit = timeUnit(x.domain()[1]);
  const scaled = x.copy().domain(x.domain().map((nanoseconds) => nanoseconds / unit.size));
  bottomAxis(svg, d3.axisBottom(scaled).ticks(x.range()[1] / 110), y, `Time (${unit.name})`);
}
