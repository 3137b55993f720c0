// The heat map's cells, and the two ways to colour them.

import { clip, count } from "format.js";
import { MARGIN } from "plots.js";
import { distinctName } from "trace.js";
import { element, swatch } from "widgets.js";

export const TOP = 6;
export const HEIGHT = 340;
/** The side of a cell, in pixels. */
const CELL = 2;

/** The samples in view, counted in cells. Each cell remembers one of them. */
export class Grid {
  constructor({ samples }, axis, x, y) {
    this.columns = Math.floor((x.range()[1] - MARGIN.left) / CELL);
    this.rows = HEIGHT / CELL;
    this.counts = new Uint32Array(this.columns * this.rows);
    this.samples = new Uint32Array(this.counts.length);
    const [[from, to], [low, high]] = [x.domain(), y.domain()];
    const rowOf = (position) => Math.floor(((high - position) / (high - low)) * this.rows);
    for (let at = d3.bisectLeft(axis.positions, low); axis.positions[at] < high; at++) {
      const sample = axis.order[at];
      const column = Math.floor(((samples.time[sample] - from) / (to - from)) * this.columns);
      if (column < 0 || column >= this.columns) continue;
      // Close up, one line is several cells high.
      const top = Math.max(rowOf(axis.positions[at] + 1), 0);
      const end = Math.max(rowOf(axis.positions[at]), top + 1);
      for (let row = top; row < end; row++) {
        this.counts[row * this.columns + column]++;
        this.samples[row * this.columns + column] = sample;
      }
    }
  }

  paint(canvas, colourOf) {
    Object.assign(canvas, { width: this.columns, height: this.rows });
    Object.assign(canvas.style, { left: `${MARGIN.left + 1}px`, top: `${TOP}px`, width: `${this.columns * CELL}px`, height: `${HEIGHT}px` });
    const image = new ImageData(this.columns, this.rows);
    this.counts.forEach((samples, cell) => {
      if (!samples) return;
      const { r, g, b } = colourOf(cell);
      image.data.set([r, g, b, 255], cell * 4);
    });
    canvas.getContext("2d").putImageData(image, 0, 0);
  }

  sampleNear([x, y], reach) {
    const [column, row] = [(x - MARGIN.left) / CELL, (y - TOP) / CELL].map(Math.floor);
    const around = (middle, limit) => d3.range(Math.max(middle - reach, 0), Math.min(middle + reach + 1, limit));
    const cells = d3.cross(around(row, this.rows), around(column, this.columns)).filter(([r, c]) => this.counts[r * this.columns + c]);
    const nearest = d3.least(cells, ([r, c]) => Math.hypot(r - row, c - column));
    return nearest && this.samples[nearest[0] * this.columns + nearest[1]];
  }
}

export function byAccesses(trace, grid) {
  // Viridis, turned so that more accesses stand out more from the background.
  const dark = document.documentElement.dataset.theme === "dark";
  const shade = (level) => d3.interpolateViridis(dark ? 0.3 + 0.7 * level : 0.72 * (1 - level));
  const shades = d3.quantize(shade, 64).map((text) => d3.rgb(text));
  const most = Math.max(d3.max(grid.counts), 2);
  const ramp = element("span", { class: "ramp", style: `background: linear-gradient(to right, ${d3.quantize(shade, 8)})` });
  const accesses = (samples) => count(samples * trace.samples.weight);
  return {
    colourOf: (cell) => shades[Math.round((63 * Math.log(grid.counts[cell])) / Math.log(most))],
    legend: [element("span", {}, accesses(1), ramp, `${accesses(most)} accesses a cell, on a logarithmic scale`)],
  };
}

export function bySite(trace, grid) {
  const { top, colourOf } = trace.palette("site");
  const style = getComputedStyle(document.documentElement);
  const resolve = (variable) => d3.rgb(style.getPropertyValue(variable.slice("var(".length, -1)));
  const colours = trace.rows.site.map((row) => resolve(colourOf(row)));
  return {
    colourOf: (cell) => colours[trace.rowOf(grid.samples[cell], "site").number],
    legend: [...top, { name: "others" }].map((row) => element("span", {}, swatch(colourOf(row)), clip(distinctName(row, top), 260))),
  };
}
