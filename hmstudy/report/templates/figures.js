"use strict";
const NARROWEST_PANEL = 270;
const MARGINS = 100;
const FILE_WIDTH = 950;
const TITLE_LINE = 22;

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
  const height = layout.height + (rows - layout.grid.rows) * (flow.height + down);
  const result = { ...layout, width, height, grid: { ...layout.grid, rows, columns, xgap } };
  if (fit === 1) result.margin = { ...layout.margin, l: 40 };
  for (let panel = 2; flow.sharedRows && columns === 1 && panel <= flow.panels; panel++)
    result[`yaxis${panel}`] = { ...layout[`yaxis${panel}`], showticklabels: true };
  return result;
}

// A legend's height is known only once it is drawn, as it wraps. The panels are then moved down to clear it.
async function drawn(element, view, layout, config, above = 0) {
  await Plotly.newPlot(element, structuredClone({ data: view.data, layout, config }));
  const legend = element.querySelector(".legend .bg");
  const more = legend ? Math.max(+legend.getAttribute("height") - 30, 0) : 0;
  if (!more && !above) return;
  const height = layout.height + more + above;
  await Plotly.relayout(element, { height, "margin.t": layout.margin.t + more + above, "legend.y": 1 - above / height });
}

// A view with its title, as data URLs of an SVG and a PNG. It is the same whatever the window.
async function images(view) {
  const element = document.body.appendChild(document.createElement("div"));
  element.style.cssText = "position: fixed; top: 0; visibility: hidden";
  const place = { x: 0.01, xref: "container", y: 1, yref: "container", yanchor: "top", pad: { t: 10 } };
  const layout = { ...fitted(view.layout, FILE_WIDTH), title: { text: view.title, font: { size: 15 }, ...place } };
  layout.legend = { ...layout.legend, maxheight: 2000 };
  await drawn(element, view, layout, { staticPlot: true }, 12 + TITLE_LINE * view.title.split("<br>").length);
  const { width, height } = element.layout;
  const svg = await Plotly.toImage(element, { format: "svg", width, height });
  const png = await Plotly.toImage(element, { format: "png", width, height, scale: 3 });
  Plotly.purge(element);
  element.remove();
  return { name: view.name, width, height, svg, png };
}
