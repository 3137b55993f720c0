// The parts that every view is made of. Text enters the page as text nodes only, never as markup.

import { timeUnit } from "format.js";

export const MARGIN = { left: 132, right: 12, bottom: 36 };
export const SERIES_COLOURS = d3.range(7).map((index) => `var(--series-${index})`);
export const REST_COLOUR = "var(--series-rest)";

/** Attributes named `on…` become listeners. */
export function element(tag, attributes, ...children) {
  const node = document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) node.addEventListener(name.slice(2), value);
    else if (value != null) node.setAttribute(name, value);
  }
  node.append(...children.flat().filter((child) => child != null));
  return node;
}

export const button = (attributes, ...children) =>
  element("button", { type: "button", ...attributes }, ...children);

export const note = (...text) => element("p", { class: "quiet" }, ...text);

export const swatch = (colour) => element("span", { class: "swatch", style: `background: ${colour}` });

export function card(id, title, controls, ...content) {
  const bar = element("div", { class: "bar" }, element("h2", {}, title), controls);
  return element("section", { id, "aria-label": title }, bar, ...content);
}

/** A row of buttons of which one is pressed; `value` is its text. */
export function choices(label, options, onChange) {
  const group = element("span", { class: "choices", role: "group", "aria-label": label });
  const press = (option) => {
    group.value = option;
    buttons.forEach((node) => node.setAttribute("aria-pressed", node.value === option));
  };
  const choose = ({ target }) => {
    press(target.value);
    onChange();
  };
  const buttons = options.map((value) => button({ value, onclick: choose }, value));
  group.append(element("span", { class: "quiet" }, label), ...buttons);
  press(options[0]);
  return group;
}

/** Replaces the children of `parent`, and keeps the keyboard's focus at the same place in it. */
export function refill(parent, children) {
  const focusable = () => [...parent.querySelectorAll("button")];
  const place = focusable().indexOf(document.activeElement);
  parent.replaceChildren(...children);
  if (place >= 0) (focusable()[place] ?? focusable().at(-1))?.focus();
}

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
    .attr("tabindex", 0)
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
  element("div", { class: "plot", role: "group", "aria-label": label, tabindex: -1, ...attributes });

/** An empty drawing as wide as `holder`, in place of its last one. */
export function freshSvg(holder, height) {
  const width = Math.max(holder.clientWidth, 320);
  d3.select(holder).select("svg").remove();
  return { svg: d3.select(holder).append("svg").attr("width", width).attr("height", height), width };
}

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
