// Unpacks the page's data and lays out the views that it calls for.

import { bandwidth } from "bandwidth.js";
import { comparison } from "comparison.js";
import { filterBar } from "filters.js";
import { flameGraph } from "flame.js";
import { heatMap } from "heatmap.js";
import { opening } from "opening.js";
import { panels } from "panels.js";
import { source } from "source.js";
import * as state from "state.js";
import { structures } from "structures.js";
import { Trace } from "trace.js";
import { traffic } from "traffic.js";

async function unpack(base64) {
  const text = atob(base64);
  const bytes = new Uint8Array(text.length).map((_, at) => text.charCodeAt(at));
  return new Response(new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"))).json();
}

function traceViews(summary) {
  const trace = new Trace(summary);
  const charts = trace.rows.process.length > 1 ? [filterBar, traffic, source, structures, bandwidth, heatMap, flameGraph] : [];
  return [opening, ...charts, panels].flatMap((view) => view(trace));
}

const page = await unpack(document.getElementById("data").textContent);
document.title = `${page.title} · HMTT`;
document.getElementById("title").textContent = page.title;
document.getElementById("facts").textContent = page.facts.join(" · ");

const root = document.documentElement;
const darkSystem = matchMedia("(prefers-color-scheme: dark)");
const isDark = () => (state.get("theme") ?? (darkSystem.matches ? "dark" : "light")) === "dark";
state.onChange(() => (root.dataset.theme = isDark() ? "dark" : "light"));
darkSystem.addEventListener("change", state.redraw);
document.getElementById("theme").addEventListener("click", () => state.set({ theme: isDark() ? "light" : "dark" }, true));

const views = document.getElementById("views");
views.replaceChildren(...(page.trace ? traceViews(page.trace) : comparison(page.comparison)));

let drawnWidth = views.clientWidth;
state.redraw();
new ResizeObserver(() => {
  if (views.clientWidth === drawnWidth) return;
  drawnWidth = views.clientWidth;
  requestAnimationFrame(state.redraw);
}).observe(views);
requestAnimationFrame(() => (root.dataset.drawnMs = Math.round(performance.now())));
