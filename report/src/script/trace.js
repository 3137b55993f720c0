// The summary of a trace, and the filters that all views share.
//
// Traffic is counted exactly in cells of (time bin, holder, region). A holder is an object, a
// mapping or a kind of kernel memory; sites, mappings and processes are groups of holders.

import { REST_COLOUR, SERIES_COLOURS } from "widgets.js";

export class Trace {
  /** The chosen group of each grouping that has one. */
  chosen = new Map();
  #listeners = [];
  #clearers = [];

  constructor(summary) {
    Object.assign(this, summary);
    this.whole = [this.start_ns, this.start_ns + this.bin_ns * this.bins];
    this.range = this.whole;
    this.samples.time = d3.cumsum(this.samples.time_step);
    const byHolder = (key, name) => grouping(this.holders, "holder", key, name);
    const mappingOf = (holder) => holder.mapping ?? (holder.process == null ? holder.name : "[several mappings]");
    this.groupings = {
      object: byHolder((_, index) => index, (holder) => holder.name),
      site: byHolder((holder) => holder.site, (holder) => holder.site ?? "(not an allocation)"),
      mapping: byHolder((holder) => `${holder.process} ${mappingOf(holder)}`, mappingOf),
      process: byHolder((holder) => holder.process ?? holder.name, (holder) => this.processOf(holder) ?? holder.name),
      region: grouping(this.regions, "region", (_, index) => index, (name) => name),
    };
  }

  processOf(holder) {
    return this.processes[holder.process] ?? null;
  }

  onChange(listener) {
    this.#listeners.push(listener);
  }

  /** For a view that has a zoom of its own to forget. */
  onClear(listener) {
    this.#clearers.push(listener);
  }

  redraw() {
    this.#listeners.forEach((listener) => listener());
  }

  /** Shows `from` to `to`, moved inside the trace if need be. */
  setRange(from, to) {
    const [start, end] = this.whole;
    const length = Math.min(Math.max(to - from, 10), end - start);
    const first = Math.min(Math.max(from, start), end - length);
    this.range = length === end - start ? this.whole : [first, first + length];
    this.redraw();
  }

  /** Filters by `group`, or stops doing so. */
  toggle(name, group) {
    if (this.chosen.get(name) === group) this.chosen.delete(name);
    else this.chosen.set(name, group);
    this.redraw();
  }

  clear() {
    this.chosen.clear();
    this.#clearers.forEach((listener) => listener());
    this.setRange(...this.whole);
  }

  /** The first bin that the time range touches, and the one after the last. */
  binRange() {
    const [from, to] = this.range.map((time) => (time - this.start_ns) / this.bin_ns);
    return [Math.floor(from + 1e-9), Math.min(Math.ceil(to - 1e-9), this.bins)];
  }

  binStart(bin) {
    return this.start_ns + bin * this.bin_ns;
  }

  /** Tests an index into `columns` (cells or samples) against each choice but that of `except`. */
  filter(columns, except) {
    const tests = [...this.chosen].filter(([name]) => name !== except).map(([name, group]) => {
      const { groupOf, column } = this.groupings[name];
      return (index) => groupOf[columns[column][index]] === group;
    });
    return (index) => tests.every((test) => test(index));
  }

  /** Calls `visit(group, bin, reads, writes)` for each cell that passes the filters. */
  eachCell(name, visit, except) {
    const { cells } = this;
    const { groupOf, column } = this.groupings[name];
    const passes = this.filter(cells, except);
    const [first, end] = this.binRange();
    for (let index = d3.bisectLeft(cells.bin, first); cells.bin[index] < end; index++) {
      if (!passes(index)) continue;
      visit(groupOf[cells[column][index]], cells.bin[index], cells.reads[index], cells.writes[index]);
    }
  }

  /** The groups that have traffic under the filters, largest first. */
  totals(name, except) {
    const rows = this.groupings[name].groups.map((group) => ({ group, reads: 0, writes: 0 }));
    const add = (group, _, reads, writes) => {
      rows[group.index].reads += reads;
      rows[group.index].writes += writes;
    };
    this.eachCell(name, add, except);
    rows.forEach((row) => (row.accesses = row.reads + row.writes));
    return d3.sort(rows.filter((row) => row.accesses), (row) => -row.accesses);
  }

  /** The largest groups, which get a colour each. The others share one. */
  palette(name) {
    const top = this.totals(name).slice(0, SERIES_COLOURS.length).map((row) => row.group);
    return { top, colourOf: (group) => SERIES_COLOURS[top.indexOf(group)] ?? REST_COLOUR };
  }
}

function grouping(items, column, keyOf, nameOf) {
  const groups = new Map();
  const groupOf = items.map((item, index) => {
    const key = keyOf(item, index);
    if (!groups.has(key)) groups.set(key, { index: groups.size, name: nameOf(item), members: [] });
    groups.get(key).members.push(item);
    return groups.get(key);
  });
  return { column, groupOf, groups: [...groups.values()] };
}
