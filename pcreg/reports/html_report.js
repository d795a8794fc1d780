// Draws the views that html_report.py serializes. They share one plot, since a browser allows few WebGL contexts.
"use strict";

const report = JSON.parse(document.getElementById("data").textContent);
const arrays = report.arrays.map((text) => new Float32Array(Uint8Array.from(atob(text), (c) => c.charCodeAt(0)).buffer));
const config = { responsive: true, displaylogo: false, modeBarButtons: [["toImage", "resetCameraLastSave3d"]] };
const EYE_DISTANCE = 2.25; // in radii of the view's bounding sphere, which then fills the frame
const MIN_DENSE_POINT_COUNT = 5000; // a cloud with fewer points is drawn with a larger point size

const makeVector = (vector, length = 1) => ({ x: vector[0] * length, y: vector[1] * length, z: vector[2] * length });

function getCoordinates(layer) {
  const points = arrays[layer.pointsIndex];
  return layer.viewFromStored.map(([a, b, c, translation]) => {
    const column = [];
    for (let i = 0; i < points.length; i += 3) {
      column.push(a * points[i] + b * points[i + 1] + c * points[i + 2] + translation);
      if (layer.kind === "lines" && i % 6) column.push(null);
    }
    return column;
  });
}

function makeTraces(layer, index, layers) {
  const [x, y, z] = getCoordinates(layer);
  const { label, colors, minimum, maximum } = layer.colormap;
  const common = { type: "scatter3d", name: layer.name, legendgroup: layer.name, hoverinfo: "skip" };
  if (layer.kind === "lines") return [{ ...common, x, y, z, mode: "lines", line: { color: colors.at(-1), width: 3 } }];
  const marker = {
    color: arrays[layer.valuesIndex], cmin: minimum, cmax: maximum,
    colorscale: colors.map((color, i) => [i / (colors.length - 1), color]),
    size: layer.kind === "markers" ? 6.5 : x.length < MIN_DENSE_POINT_COUNT ? 3.5 : 1.8,
    showscale: Boolean(label) && layers.findIndex((other) => other.colormap.label === label) === index,
    colorbar: { title: { text: label }, len: 0.6, thickness: 14, exponentformat: "e" },
  };
  const hover = label ? { hoverinfo: "all", hovertemplate: `${label} %{marker.color:.3g}<extra></extra>` } : {};
  // The legend would use the cloud's small point size, so an empty trace with a larger marker provides the entry.
  const swatch = { size: 10, color: label ? colors[colors.length >> 1] : colors.at(-1) };
  return [
    { ...common, ...hover, x, y, z, mode: "markers", marker, showlegend: false },
    { ...common, x: [null], y: [null], z: [null], mode: "markers", marker: swatch },
  ];
}

function selectButton(button) {
  for (const other of button.parentNode.querySelectorAll(":scope > button")) other.ariaPressed = String(other === button);
}

function makeButton(text, onClick) {
  const button = Object.assign(document.createElement("button"), { textContent: text });
  button.addEventListener("click", () => (selectButton(button), onClick()));
  return button;
}

async function drawView(view) {
  const makeAxis = () => ({ visible: false, range: [-1, 1], showspikes: false });
  const layout = {
    margin: { l: 0, r: 0, t: 0, b: 0 },
    legend: { x: 0.01, y: 0.99, bgcolor: "rgba(255,255,255,0.7)" },
    showlegend: true,
    uirevision: view.title,
    scene: {
      xaxis: makeAxis(), yaxis: makeAxis(), zaxis: makeAxis(),
      aspectmode: "manual", aspectratio: { x: 2, y: 2, z: 2 }, dragmode: "orbit", uirevision: "constant",
      camera: { eye: makeVector(report.cameraFromWorld[2], EYE_DISTANCE), up: makeVector(report.cameraFromWorld[1]) },
    },
  };
  document.getElementById("caption").textContent = view.caption;
  await Plotly.react("plot", view.layers.flatMap(makeTraces), layout, config);
  document.body.dataset.currentView = `${view.title} ${view.step}`.trim();
}

function showSeries(series) {
  const steps = document.getElementById("steps");
  steps.replaceChildren(...series.filter((view) => view.step).map((view) => makeButton(view.step, () => drawView(view))));
  if (steps.firstChild) steps.firstChild.click();
  else drawView(series[0]);
}

function drawHistogram({ centers, counts, colors, thresholds, caption }) {
  const section = document.getElementById("deviation");
  section.hidden = false;
  section.querySelector("p").textContent = caption;
  const marker = { color: colors, line: { color: "#5f6368", width: 0.4 } };
  const shapes = thresholds.map((x) => ({ type: "line", x0: x, x1: x, y0: 0, y1: 1, yref: "paper", line: { dash: "dash", width: 1 } }));
  const layout = { height: 220, bargap: 0, shapes, margin: { l: 45, r: 10, t: 5, b: 25 }, xaxis: { exponentformat: "e" } };
  const bars = { type: "bar", x: centers, y: counts, marker, hovertemplate: "%{y} points near %{x:.3g}<extra></extra>" };
  Plotly.newPlot("histogram", [bars], layout, { responsive: true, displayModeBar: false });
}

for (const [title, series] of Map.groupBy(report.views, (view) => view.title)) {
  document.getElementById("steps").before(makeButton(title, () => showSeries(series)));
}
if (report.histogram) drawHistogram(report.histogram);
document.querySelector("nav button").click();
