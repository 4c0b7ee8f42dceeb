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

const STATE_COLOURS = {
  good: "green",
  repaired: "blue",
  suspect: "orange",
  bad: "red",
  dropped: "red",
  failed: "red",
  missing: "purple",
  silent: "purple",
  sound: "green",
  faulty: "red",
  drift: "blue",
  recalibrated: "blue",
};
const LONGEST_LABEL = 22;
const MESSAGE_LINE = /\S.{0,36}(?=\s|$)/g;

export const LANE_ORDER = Object.keys(LANE_COLOURS);

export const colour = (name) => getComputedStyle(document.documentElement).getPropertyValue(`--${name}`).trim();

export const laneColour = (lane) => colour(LANE_COLOURS[lane] ?? "purple");

export const stateColour = (state) => colour(STATE_COLOURS[state] ?? "grey");

export const milliseconds = (seconds) => (seconds == null ? null : 1000 * seconds);

/** Plotly reads tags in labels, so users' text is escaped for it. */
export const escaped = (text) => String(text).replaceAll("&", "&amp;").replaceAll("<", "&lt;").replaceAll(">", "&gt;");

export const labelOf = (name) => escaped(name.length > LONGEST_LABEL ? `${name.slice(0, LONGEST_LABEL - 1)}…` : name);

/** A band over the whole height of a chart. */
export function shading(x0, x1, fillcolor) {
  return { type: "rect", x0, x1, yref: "paper", y0: 0, y1: 1, fillcolor, opacity: 0.2, line: { width: 0 }, layer: "below" };
}

let loading = null;

/** Plotly takes long to load, so only a view with a chart asks for it. */
export function loadPlotly() {
  loading ??= new Promise((onload, reject) => {
    const onerror = () => {
      loading = null;
      reject(new Error("Plotly could not be loaded"));
    };
    document.head.append(Object.assign(document.createElement("script"), { src: "static/plotly.min.js", onload, onerror }));
  });
  return loading;
}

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
  const text = emptyMessage?.match(MESSAGE_LINE).join("<br>");
  const message = { text, showarrow: false, xref: "paper", yref: "paper", font: { size: 14 } };
  return {
    paper_bgcolor: "transparent",
    plot_bgcolor: "transparent",
    font: { color: colour("muted"), family: "system-ui, sans-serif", size: 12 },
    margin: { l: 52, r: 12, t: 26, b: 30 },
    legend: { orientation: "h", x: 0, y: 1, yanchor: "bottom", traceorder: "normal" },
    hoverlabel: { bgcolor: colour("card"), font: { color: colour("text") } },
    uirevision: id,
    dragmode: false, // or a swipe on a chart would not scroll the page
    xaxis: axisOf(x, !emptyMessage),
    yaxis: axisOf(y, !emptyMessage),
    annotations: emptyMessage ? [message] : [],
    ...more,
    ...(emptyMessage && { shapes: [] }),
  };
}

/** What a chart shows, in words, for those who cannot see it. */
function descriptionOf(traces, { x, y, emptyMessage }) {
  if (emptyMessage) return emptyMessage;
  const sentences = traces.map(({ name, orientation, customdata, ...axes }) => {
    if (orientation === "h") return customdata.map((label, bar) => `${label}: ${axes.x[bar]}.`).join(" ");
    const values = axes.y.filter((value) => value != null).map((value) => (typeof value === "number" ? Number(value.toPrecision(3)) : value));
    if (!values.length) return "";
    if (axes.y.length === 1 && typeof axes.x[0] === "number") return `${name}: ${values[0]} at ${axes.x[0].toPrecision(3)}.`;
    return `${name}: from ${Math.min(...values)} to ${Math.max(...values)}, and last ${values.at(-1)}.`;
  });
  return `A chart of ${[y.title, x.title].filter(Boolean).join(" against ")}. ${sentences.join(" ")}`;
}

/** `options` has the axes `x` and `y`, and more of Plotly's layout. An `emptyMessage` takes the place of the traces. */
export function draw(id, traces, options, config = {}) {
  const target = element(id);
  const render = () => {
    pendingRenders.delete(target);
    const shown = options.emptyMessage ? [] : traces;
    Plotly.react(target, shown, layoutOf(id, options), { displayModeBar: false, responsive: true, ...config });
  };
  target.role = "img";
  target.ariaLabel = descriptionOf(traces, options);
  pendingRenders.set(target, render);
  observer.observe(target);
  const isFirstDrawing = !target.data;
  const isHidden = !target.offsetParent;
  if (!isHidden && (isFirstDrawing || isInSight(target))) render();
}
