// The parts that every view is made of. Text enters the page as text nodes only, never as markup.

import * as state from "state.js";

export const SERIES_COLOURS = d3.range(7).map((index) => `var(--series-${index})`);
export const REST_COLOUR = "var(--series-rest)";
const STOPS = "button:not(th button), [role=button], [data-stop]";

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

/** A row of buttons of which one is pressed. Its `value` is the state's `name`, or else the first option. */
export function choices(label, name, options, choose = (value) => state.set({ [name]: value })) {
  const buttons = options.map((value) => button({ value, onclick: () => choose(value) }, value));
  const group = element("span", { class: "choices", role: "group", "aria-label": label }, element("span", { class: "quiet" }, label), buttons);
  Object.defineProperty(group, "value", { get: () => options.find((option) => option === state.get(name)) ?? options[0] });
  state.onChange(() => buttons.forEach((node) => node.setAttribute("aria-pressed", node.value === group.value)));
  return roving(group);
}

/** Makes all that can be chosen in `parent` one stop of the Tab key. The arrows move within it. */
export function roving(parent) {
  const stops = () => [...parent.querySelectorAll(STOPS)];
  const settle = () => {
    const all = stops();
    const first = all.find((node) => node === document.activeElement) ?? all[0];
    all.forEach((node) => node.setAttribute("tabindex", node === first ? 0 : -1));
  };
  parent.addEventListener("keydown", (event) => {
    const [all, at] = [stops(), stops().indexOf(event.target)];
    const next = { ArrowUp: at - 1, ArrowLeft: at - 1, ArrowDown: at + 1, ArrowRight: at + 1, Home: 0, End: all.length - 1 }[event.key];
    if (at < 0 || !all[next] || event.altKey) return;
    event.preventDefault();
    all[next].focus();
    settle();
  });
  new MutationObserver(settle).observe(parent, { childList: true, subtree: true });
  settle();
  return parent;
}

/** Replaces the children of `parent`, and keeps the keyboard's focus at the same place in it, or else on `other`. */
export function refill(parent, children, other) {
  const focusable = () => [...parent.querySelectorAll("button")];
  const place = focusable().indexOf(document.activeElement);
  parent.replaceChildren(...children);
  if (place >= 0) (focusable()[place] ?? focusable().at(-1) ?? other)?.focus();
}
