// The summary of a trace, and the filters that all views share.
//
// Every count was made by the code of `hmtt report`; the page only adds up. A lane has one row by each
// key, and a cell is a lane's traffic in some bins of time. Row 0 of a key stands for all its others.

import * as state from "state.js";
import { REST_COLOUR, SERIES_COLOURS } from "widgets.js";

export const KEYS = ["site", "object", "line", "field", "mapping", "process", "region"];
const SUMS = ["reads", "writes", "stall_ns", "judged", "used_bytes"];
/** These views' own choices hold only while the filters stay. */
const ZOOMS = { flame: null, low: null, high: null };

export class Trace {
  constructor(summary) {
    Object.assign(this, summary);
    const numbered = (rows) => [{ name: "[smaller rows]" }, ...rows].map((row, number) => ({ ...row, number }));
    this.rows = Object.fromEntries(Object.entries(summary.rows).map(([key, rows]) => [key, numbered(rows)]));
    this.whole = this.busy_bins.map((bin) => this.edges_ns[bin]);
    this.samples.time = d3.cumsum(this.samples.time_step);
  }

  /** The row of `key` that the page is filtered by, if any. */
  chosen(key) {
    return KEYS.includes(key) ? this.rows[key][state.number(key)] : undefined;
  }

  /** Filters by `row`, or stops doing so. */
  toggle(key, row) {
    state.set({ ...ZOOMS, [key]: this.chosen(key) === row ? null : row.number });
  }

  get range() {
    const [start, end] = this.whole;
    const [from, to] = [Math.max(state.number("from") ?? start, start), Math.min(state.number("to") ?? end, end)];
    return from < to ? [from, to] : this.whole;
  }

  /** Shows what the trace has of that time. */
  setRange(from, to, others = {}) {
    const [start, end] = this.whole;
    state.set({ from: from > start ? Math.floor(from) : null, to: to < end ? Math.ceil(to) : null, ...others });
  }

  clear() {
    state.set({ ...ZOOMS, ...Object.fromEntries([...KEYS, "from", "to", "search"].map((name) => [name, null])) });
  }

  /** The finest in time that has `keys` and the chosen ones. */
  cube(...keys) {
    const needed = [...keys, ...KEYS.filter((key) => this.chosen(key))];
    return this.cubes.find(({ lanes }) => needed.every((key) => key in lanes));
  }

  /** The first bin of the cells that the time range touches, and the one after their last. */
  binRange({ joined }) {
    const [from, to] = this.range;
    const [first, end] = [d3.bisectRight(this.edges_ns, from) - 1, d3.bisectLeft(this.edges_ns, to)];
    return [Math.floor(first / joined) * joined, Math.ceil(end / joined) * joined];
  }

  /** For each lane, whether it has every chosen row but that of `except`. */
  passing({ lanes }, except) {
    const tests = KEYS.filter((key) => key !== except && this.chosen(key)).map((key) => [lanes[key], this.chosen(key).number]);
    return lanes.process.map((_, lane) => tests.every(([rows, number]) => rows[lane] === number));
  }

  /** Calls `visit(cell, lane)` for each cell that passes the filters. */
  eachCell(cube, visit, except) {
    const [{ bin, lane }, passes, [first, end]] = [cube.cells, this.passing(cube, except), this.binRange(cube)];
    for (let cell = d3.bisectLeft(bin, first); bin[cell] < end; cell++) {
      if (passes[lane[cell]]) visit(cell, lane[cell]);
    }
  }

  /** The rows that have traffic under the filters, each with its sums. The largest comes first. */
  totals(key, except) {
    const cube = this.cube(key);
    const sums = SUMS.filter((name) => name in cube.cells);
    const totals = this.rows[key].map((row) => ({ row, ...Object.fromEntries(sums.map((name) => [name, 0])) }));
    const add = (cell, lane) => {
      const total = totals[cube.lanes[key][lane]];
      for (const name of sums) total[name] += cube.cells[name][cell];
    };
    this.eachCell(cube, add, except);
    totals.forEach((total) => (total.accesses = total.reads + total.writes));
    return d3.sort(totals.filter((total) => total.accesses), (total) => -total.accesses);
  }

  /** The largest rows, which get a colour each. The others share one. */
  palette(key) {
    const top = this.totals(key).map(({ row }) => row).filter((row) => row.number).slice(0, SERIES_COLOURS.length);
    return { top, colourOf: (row) => SERIES_COLOURS[top.indexOf(row)] ?? REST_COLOUR };
  }

  /** The row of a sample, by the sample's number. */
  rowOf(sample, key) {
    return this.rows[key][this.cubes.at(-1).lanes[key][this.samples.lane[sample]]];
  }
}

export const processOf = (row) => (row.pid == null ? null : `${row.process} (${row.pid})`);

/** With its process, where another of `rows` has the same name. */
export function distinctName(row, rows) {
  const hasNamesake = rows.some((other) => other !== row && other.name === row.name);
  return hasNamesake && row.pid != null ? `${row.name}, pid ${row.pid}` : row.name;
}
