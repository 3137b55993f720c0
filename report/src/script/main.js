// Unpacks the page's data and lays out the views that it calls for.

import { bandwidth } from "bandwidth.js";
import { comparison } from "comparison.js";
import { flameGraph } from "flame.js";
import { heatMap } from "heatmap.js";
import { filterBar, opening } from "opening.js";
import { panels } from "panels.js";
import { Trace } from "trace.js";
import { traffic } from "traffic.js";

async function unpack(base64) {
  const text = atob(base64);
  const bytes = new Uint8Array(text.length).map((_, at) => text.charCodeAt(at));
  return new Response(new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"))).json();
}

function traceViews(summary) {
  const trace = new Trace(summary);
  const charts = trace.cells.bin.length ? [filterBar, bandwidth, heatMap, traffic, flameGraph] : [];
  const nodes = [opening, ...charts, panels].flatMap((view) => view(trace));
  return { nodes, redraw: () => trace.redraw() };
}

const page = await unpack(document.getElementById("data").textContent);
document.title = `${page.title} · HMTT`;
document.getElementById("title").textContent = page.title;
document.getElementById("facts").textContent = page.facts.join(" · ");

const { nodes, redraw } = page.trace ? traceViews(page.trace) : comparison(page.comparison);
const views = document.getElementById("views");
views.replaceChildren(...nodes);

const root = document.documentElement;
function setTheme(dark) {
  root.dataset.theme = dark ? "dark" : "light";
  redraw();
}
const darkSystem = matchMedia("(prefers-color-scheme: dark)");
darkSystem.addEventListener("change", ({ matches }) => setTheme(matches));
document.getElementById("theme").addEventListener("click", () => setTheme(root.dataset.theme !== "dark"));

let drawnWidth = views.clientWidth;
setTheme(darkSystem.matches);
new ResizeObserver(() => {
  if (views.clientWidth === drawnWidth) return;
  drawnWidth = views.clientWidth;
  requestAnimationFrame(redraw);
}).observe(views);
requestAnimationFrame(() => (root.dataset.drawnMs = Math.round(performance.now())));
