// What all charts share: the theme's colours, and the call to Plotly.

import { element } from "./text.js";

const LANE_COLOURS = {
  thorough: "blue",
  cascade: "purple",
  balanced: "green",
  fast: "orange",
  discard: "grey",
  failed: "red",
};

export const LANE_ORDER = Object.keys(LANE_COLOURS);

export const colour = (name) => getComputedStyle(document.documentElement).getPropertyValue(`--${name}`).trim();

export const laneColour = (lane) => colour(LANE_COLOURS[lane] ?? "purple");

export const milliseconds = (seconds) => (seconds == null ? null : 1000 * seconds);

/** Plotly reads tags in labels, so users' text is escaped for it. */
export const escaped = (text) => String(text).replaceAll("&", "&amp;").replaceAll("<", "&lt;").replaceAll(">", "&gt;");

// Drawing is the page's main cost, so a chart that is scrolled out of sight waits until it is seen.
const pendingRenders = new Map();
const observer = new IntersectionObserver((entries) => {
  for (const { target, isIntersecting } of entries) {
    if (isIntersecting) pendingRenders.get(target)?.();
  }
});

function isInSight(target) {
  const box = target.getBoundingClientRect();
  return box.bottom > 0 && box.top < innerHeight;
}

function axisOf(settings, isVisible) {
  return {
    gridcolor: colour("rule"),
    zerolinecolor: colour("rule"),
    automargin: true,
    fixedrange: true,
    visible: isVisible,
    ...settings,
    title: { text: settings.title, standoff: 6 },
  };
}

function layoutOf(id, { x, y, emptyMessage, ...more }) {
  const message = { text: emptyMessage, showarrow: false, xref: "paper", yref: "paper", font: { size: 14 } };
  return {
    paper_bgcolor: "transparent",
    plot_bgcolor: "transparent",
    font: { color: colour("muted"), family: "system-ui, sans-serif", size: 12 },
    margin: { l: 52, r: 12, t: 26, b: 30 },
    legend: { orientation: "h", x: 0, y: 1, yanchor: "bottom", traceorder: "normal" },
    hoverlabel: { bgcolor: colour("card"), font: { color: colour("text") } },
    uirevision: id,
    xaxis: axisOf(x, !emptyMessage),
    yaxis: axisOf(y, !emptyMessage),
    annotations: emptyMessage ? [message] : [],
    ...more,
  };
}

/** `options` has the axes `x` and `y`, and more of Plotly's layout. An `emptyMessage` takes the place of the traces. */
export function draw(id, traces, options) {
  const target = element(id);
  const render = () => {
    pendingRenders.delete(target);
    const shown = options.emptyMessage ? [] : traces;
    Plotly.react(target, shown, layoutOf(id, options), { displayModeBar: false, responsive: true });
  };
  pendingRenders.set(target, render);
  observer.observe(target);
  const isFirstDrawing = !target.data;
  if (isFirstDrawing || isInSight(target)) render();
}
