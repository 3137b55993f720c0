// A table that sorts and searches.

import * as state from "state.js";
import { button, element, note, refill, roving } from "widgets.js";

const collator = new Intl.Collator("en", { numeric: true });
/** Laying out a thousand rows takes as long as the rest of the page, so they wait for a scroll. */
const FIRST_ROWS = 100;

/**
 * A column is `{title, value(row), text(value)?, number?, share?, minor?}`. With `choose`, rows can be
 * chosen by a click, or by the button in their first cell. With `searchName`, the search is part of the state.
 */
export class Table {
  #sort = null;
  #limit = FIRST_ROWS;
  #undrawn = [];

  constructor(label, { choose, isChosen, searchName } = {}) {
    Object.assign(this, { choose, isChosen, searchName });
    const oninput = () => (searchName ? state.set({ [searchName]: this.search.value }, true) : this.#draw());
    this.search = element("input", { type: "search", placeholder: "Search", "aria-label": `Search ${label}`, oninput });
    this.table = roving(element("table", { "aria-label": label }));
    this.empty = note("Nothing matches.");
    this.node = element("div", { class: "scroll", onscroll: () => this.#drawRest() }, this.table, this.empty);
  }

  show(columns, rows) {
    Object.assign(this, { columns, rows });
    if (this.searchName) this.search.value = state.get(this.searchName) ?? "";
    this.#draw();
    return this;
  }

  #draw() {
    const words = this.search.value.toLowerCase().split(/\s+/);
    const rows = this.rows.filter((row) => {
      const text = this.columns.map((column) => textOf(column, row)).join(" ").toLowerCase();
      return words.every((word) => text.includes(word));
    });
    const column = this.columns.find(({ title }) => title === this.#sort?.title);
    if (column) {
      const compare = column.number ? (a, b) => (a ?? -Infinity) - (b ?? -Infinity) : (a, b) => collator.compare(a ?? "", b ?? "");
      rows.sort((a, b) => this.#sort.sign * compare(column.value(a), column.value(b)));
    }
    this.#undrawn = rows.splice(this.#limit);
    const head = element("tr", {}, this.columns.map((column) => this.#heading(column)));
    refill(this.table, [element("thead", {}, head), element("tbody", {}, rows.map((row) => this.#row(row)))]);
    this.empty.hidden = rows.length > 0;
  }

  #drawRest() {
    this.#limit = Infinity;
    this.table.tBodies[0].append(...this.#undrawn.splice(0).map((row) => this.#row(row)));
  }

  #heading({ title, number, minor }) {
    const sign = this.#sort?.title === title ? this.#sort.sign : 0;
    const onclick = () => {
      this.#sort = { title, sign: -sign || (number ? -1 : 1) };
      this.#draw();
    };
    const attributes = { scope: "col", class: classOf({ number, minor }), "aria-sort": ["descending", null, "ascending"][sign + 1] };
    return element("th", attributes, button({ class: "plain", onclick }, title));
  }

  #row(row) {
    const chosen = this.isChosen?.(row);
    const cells = this.columns.map((column, index) => {
      const text = textOf(column, row);
      const content = this.choose && !index ? button({ class: "plain", "aria-pressed": chosen }, text) : text;
      return element("td", { class: classOf(column), style: column.share && `--share: ${100 * column.value(row)}%` }, content);
    });
    if (!this.choose) return element("tr", {}, cells);
    return element("tr", { class: chosen ? "choosable chosen" : "choosable", onclick: () => this.choose(row) }, cells);
  }
}

const classOf = (column) => ["number", "share", "minor"].filter((name) => column[name]).join(" ");

function textOf(column, row) {
  const value = column.value(row);
  return value == null ? "" : (column.text ?? String)(value, row);
}
