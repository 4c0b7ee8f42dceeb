// Every chart. Each function takes plain data and draws it in the current theme.

import { element } from "./text.js";

const colour = (name) => getComputedStyle(document.documentElement).getPropertyValue(`--${name}`).trim();
const LANE_COLOURS = { thorough: "blue", cascade: "purple", balanced: "green", fast: "orange", discard: "grey", failed: "red" };
const laneColour = (lane) => colour(LANE_COLOURS[lane] ?? "purple");
const MOST_POINTS = 150;

// Plotly reads tags in labels, so users' text is escaped for it.
const literal = (text) => String(text).replaceAll("&", "&amp;").replaceAll("<", "&lt;").replaceAll(">", "&gt;");
const milliseconds = (seconds) => (seconds == null ? null : 1000 * seconds);

// Drawing is the page's main cost, so a chart that is scrolled out of sight waits until it is seen.
const waiting = new Map();
const watcher = new IntersectionObserver((entries) => {
  for (const { target, isIntersecting } of entries) if (isIntersecting) waiting.get(target)?.();
});

function draw(id, traces, { x, y, empty, ...more }) {
  const target = element(id);
  const axis = (own) => ({
    gridcolor: colour("rule"), zerolinecolor: colour("rule"), automargin: true, fixedrange: true, visible: !empty,
    ...own, title: { text: own.title, standoff: 6 },
  });
  const message = { text: empty, showarrow: false, xref: "paper", yref: "paper", font: { size: 14 } };
  const render = () => {
    waiting.delete(target);
    const layout = {
      paper_bgcolor: "transparent", plot_bgcolor: "transparent",
      font: { color: colour("muted"), family: "system-ui, sans-serif", size: 12 },
      margin: { l: 52, r: 12, t: 26, b: 30 },
      legend: { orientation: "h", x: 0, y: 1, yanchor: "bottom", traceorder: "normal" },
      hoverlabel: { bgcolor: colour("card"), font: { color: colour("text") } },
      uirevision: id, xaxis: axis(x), yaxis: axis(y), annotations: empty ? [message] : [], ...more,
    };
    Plotly.react(target, empty ? [] : traces, layout, { displayModeBar: false, responsive: true });
  };
  const box = target.getBoundingClientRect();
  waiting.set(target, render);
  watcher.observe(target);
  if (!target.data || (box.bottom > 0 && box.top < innerHeight)) render();
}

export function drawTradeoff({ outlook, plan }, live, supposed) {
  const hovertemplate = "%{x:.1f}% left, %{y:.3~r} ms<extra>%{fullData.name}</extra>";
  const marks = [
    ["always fast", outlook.always.fast, "square-open", laneColour("fast"), 18],
    ["always thorough", outlook.always.thorough, "square-open", laneColour("thorough"), 18],
    ["the plan", plan, "diamond", colour("text"), 12],
    ["live, last 5 s", live, "circle", colour("red"), 13],
    ["what if", supposed, "x", colour("purple"), 13],
  ].filter(([, figures]) => figures?.response_time != null);
  const curve = {
    name: "attainable at this load", mode: "lines+markers", line: { color: colour("grey") }, marker: { size: 5 }, hovertemplate,
    x: outlook.curve.map((point) => 100 * point.failure), y: outlook.curve.map((point) => milliseconds(point.response_time)),
  };
  const points = marks.map(([name, figures, symbol, color, size]) => ({
    name, mode: "markers", marker: { symbol, color, size, line: { width: symbol.endsWith("open") ? 2.5 : 0 } }, hovertemplate,
    x: [100 * figures.failure], y: [milliseconds(figures.response_time)],
  }));
  const times = [...curve.y, ...points.flatMap((point) => point.y)].filter((time) => time > 0);
  const isWide = Math.max(...times) > 20 * Math.min(...times);
  draw("tradeoff", [curve, ...points], {
    x: { title: "planted error left (%)", rangemode: "tozero" },
    y: { title: "mean response time (ms)", type: isWide ? "log" : "linear", dtick: isWide ? 1 : undefined, rangemode: "tozero" },
  });
}

/** The mean of a figure over some points, weighted by their batches; null if none has it. */
export function weighted(points, field) {
  const known = points.filter((point) => point[field] != null);
  const total = known.reduce((sum, point) => sum + batchesIn(point), 0);
  return total ? known.reduce((sum, point) => sum + point[field] * batchesIn(point), 0) / total : null;
}

export function lanesIn(points) {
  const lanes = {};
  for (const point of points) for (const [lane, batches] of Object.entries(point.lanes)) lanes[lane] = (lanes[lane] ?? 0) + batches;
  return lanes;
}

const batchesIn = (point) => Object.values(point.lanes).reduce((sum, batches) => sum + batches, 0);

export function drawTimeline(points) {
  const width = Math.ceil(points.length / MOST_POINTS);
  const groups = [...Map.groupBy(points, (_, index) => Math.floor(index / width)).values()];
  const x = groups.map((group) => new Date(1000 * group.at(-1).time));
  const line = (name, color, value, dash) => ({ name, x, y: groups.map(value), mode: "lines", line: { color: colour(color), dash } });
  const mean = (value) => (group) => group.reduce((sum, point) => sum + value(point), 0) / group.length;
  const names = Object.keys(lanesIn(points));
  const chart = (id, title, traces, y) =>
    draw(id, traces, {
      x: { type: "date", tickformat: "%H:%M:%S", nticks: 4, showgrid: false },
      y: { title, rangemode: "tozero", hoverformat: ".3~r", ...y },
      empty: !names.length && !points.some((point) => point.backlog) && "No batches yet",
      hovermode: "x unified", showlegend: traces.length > 1 || id === "lanes",
    });

  chart("load", "batches a second", [
    line("finished", "blue", mean(batchesIn)),
    line("planned for", "grey", mean((point) => point.offered), "dot"),
  ]);
  const order = (lane) => Object.keys(LANE_COLOURS).indexOf(lane);
  chart("lanes", "% of batches", names.sort((one, other) => order(one) - order(other)).map((lane) => ({
    name: lane, x, mode: "none", stackgroup: "lanes", groupnorm: "percent", fillcolor: laneColour(lane),
    y: groups.map((group) => lanesIn(group)[lane] ?? 0),
  })), { range: [0, 100] });
  chart("times", "ms", [
    line("mean", "blue", (group) => milliseconds(weighted(group, "mean"))),
    line("95% under", "orange", (group) => milliseconds(weighted(group, "p95"))),
    line("predicted", "grey", (group) => milliseconds(weighted(group, "predicted")), "dot"),
  ]);
  chart("failure", "% of the planted error", [line("planted error left", "blue", (group) => weighted(group, "failure") && 100 * weighted(group, "failure"))]);
  chart("backlog", "batches", [line("waiting", "blue", (group) => Math.max(...group.map((point) => point.backlog)))]);
}

export function drawData({ readings, repairs, column }) {
  const most = Object.entries(repairs).sort((one, other) => other[1] - one[1]).slice(0, 10);
  const short = (name) => literal(name.length > 22 ? `${name.slice(0, 21)}…` : name);
  const places = most.map((_, place) => place);
  draw("repairs", [{
    type: "bar", orientation: "h", y: places, x: most.map(([, cells]) => cells), marker: { color: colour("blue") },
    customdata: most.map(([name]) => literal(name)), hovertemplate: "%{customdata}: %{x:,} cells<extra></extra>",
  }], {
    x: { title: "cells changed" }, y: { tickvals: places, ticktext: most.map(([name]) => short(name)), autorange: "reversed", showgrid: false },
    empty: !most.some(([, cells]) => cells) && "No repairs yet", margin: { l: 52, r: 12, t: 6, b: 30 },
  });

  const isTimed = readings.every((reading) => reading.time > 1e8);
  const x = readings.map((reading, index) => (isTimed ? new Date(1000 * reading.time).toISOString() : index));
  const kept = readings.map((reading) => reading.cleaned).filter((value) => value != null);
  const margin = 0.3 * (Math.max(...kept) - Math.min(...kept)) || 1;
  const range = kept.length ? [Math.min(...kept) - margin, Math.max(...kept) + margin] : undefined;
  const repaired = readings.map((reading, index) => ({ ...reading, x: x[index] })).filter((reading) => reading.reason);
  draw("trace", [
    { name: "raw", x, y: readings.map((r) => r.raw), mode: "lines", line: { color: colour("grey"), width: 1 }, hoverinfo: "skip" },
    { name: "cleaned", x, y: readings.map((r) => r.cleaned), mode: "lines", line: { color: colour("blue") }, hoverinfo: "skip" },
    {
      name: "repair", mode: "markers", marker: { color: colour("red"), size: 7 }, hovertemplate: "%{text}<extra></extra>",
      x: repaired.map((r) => r.x), y: repaired.map((r) => r.cleaned ?? range?.[0]), cliponaxis: false,
      text: repaired.map((r) => `${r.raw ?? "no number"} → ${r.cleaned ?? "missing"}<br>${literal(r.reason)}`),
    },
  ], {
    // The range is the cleaned values': one reading that is a thousand times too large would flatten the rest.
    x: { title: isTimed ? "time of the reading (UTC)" : "reading", type: isTimed ? "date" : "linear" }, y: { title: short(column), range },
    empty: !readings.length && "No readings yet", hovermode: "closest",
  });
}
