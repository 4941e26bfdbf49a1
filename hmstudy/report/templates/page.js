"use strict";
const CONFIG = {
  displaylogo: false,
  showSendToCloud: false,
  modeBarButtons: [["toImage", "zoom2d", "pan2d", "resetScale2d"]],
  toImageButtonOptions: { scale: 2 },
};
const NARROWEST_PANEL = 270;
const MARGINS = 100;

// The layout at the width there is room for: as many columns of panels as fit.
function fitted(layout, room) {
  const { flow, widths = [0, Infinity] } = layout.meta;
  const width = Math.min(Math.max(room, widths[0]), widths[1]);
  if (!flow) return { ...layout, width, height: Math.min(layout.height, width - 80) };
  const fit = Math.max(Math.floor(width / NARROWEST_PANEL), 1);
  const columns = fit >= layout.grid.columns ? layout.grid.columns : flow.sharedRows ? 1 : fit;
  const rows = Math.ceil(flow.panels / columns);
  const [across, down] = flow.gaps;
  const xgap = (across * columns) / (width - MARGINS + across);
  const height = layout.height + (rows - layout.grid.rows) * (flow.height + down) + (fit === 1 ? 30 : 0);
  const result = { ...layout, width, height, grid: { ...layout.grid, rows, columns, xgap } };
  if (fit === 1) result.margin = { ...layout.margin, l: 40, t: layout.margin.t + 30 };
  for (let panel = 2; flow.sharedRows && columns === 1 && panel <= flow.panels; panel++)
    result[`yaxis${panel}`] = { ...layout[`yaxis${panel}`], showticklabels: true };
  return result;
}

function chosen(plot) {
  const view = PLOTS[plot.dataset.plot][plot.closest("figure").querySelector("select")?.selectedIndex ?? 0];
  return { data: view.data, layout: fitted(view.layout, plot.parentElement.clientWidth) };
}

// Plots wait their turn, nearest to the window first, so that the page answers at once and all get drawn.
const plots = [...document.querySelectorAll(".plot")];
const waiting = new Set();
let drawing = false;

function distance(plot) {
  const box = plot.getBoundingClientRect();
  return Math.max(box.top - innerHeight, -box.bottom, 0);
}

function draw(plot) {
  waiting.delete(plot);
  return Plotly.newPlot(plot, { ...structuredClone(chosen(plot)), config: CONFIG });
}

async function request(wanted) {
  for (const plot of wanted) {
    plot.style.height = `${chosen(plot).layout.height}px`;
    waiting.add(plot);
  }
  if (drawing) return;
  drawing = true;
  while (waiting.size) {
    await new Promise((resume) => setTimeout(resume));
    const [next] = [...waiting].sort((a, b) => distance(a) - distance(b));
    if (next) await draw(next).catch(console.error);
  }
  drawing = false;
  for (const box of document.querySelectorAll(".rows, .frame"))
    box.closest("figure").classList.toggle("wide", box.scrollWidth > box.clientWidth + 2);
  document.body.dataset.drawn = "all";
}

for (const plot of plots) plot.closest("figure").addEventListener("change", () => request([plot]));
addEventListener("beforeprint", () => [...waiting].forEach(draw));
let width = null;
new ResizeObserver(([main]) => {
  if (width !== main.contentRect.width) setTimeout(request, 0, plots);
  width = main.contentRect.width;
}).observe(document.querySelector("main"));
