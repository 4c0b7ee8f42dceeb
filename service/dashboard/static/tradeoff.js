// The chart of response time against the planted error that is left.

import { colour, draw, laneColour, milliseconds } from "./plot.js";
import { duration } from "./text.js";

const HOVER = "%{x:.1f}% left, %{y:.3~r} ms<extra>%{fullData.name}</extra>";
const RATIO_FOR_A_LOG_AXIS = 20;

function curveOf(points) {
  return {
    name: "attainable at this load by p* alone",
    mode: "lines+markers",
    line: { color: colour("grey") },
    marker: { size: 5 },
    hovertemplate: HOVER,
    x: points.map((point) => 100 * point.failure),
    y: points.map((point) => milliseconds(point.response_time)),
  };
}

function markOf({ name, figures, symbol, color, size }) {
  const outline = symbol.endsWith("open") ? 2.5 : 0;
  return {
    name,
    mode: "markers",
    marker: { symbol, color, size, line: { width: outline } },
    hovertemplate: HOVER,
    x: [100 * figures.failure],
    y: [milliseconds(figures.response_time)],
  };
}

export function drawTradeoff({ outlook, plan, present }, supposed) {
  const { fast, thorough } = outlook.always;
  const marks = [
    { name: "always fast", figures: fast, symbol: "square-open", color: laneColour("fast"), size: 18 },
    { name: "always thorough", figures: thorough, symbol: "square-open", color: laneColour("thorough"), size: 18 },
    { name: "the plan", figures: plan, symbol: "diamond", color: colour("text"), size: 12 },
    { name: `live, last ${duration(Math.round(present.seconds))}`, figures: present.figures, symbol: "circle", color: colour("red"), size: 13 },
    { name: "what if", figures: supposed, symbol: "x", color: colour("purple"), size: 13 },
  ];
  const known = marks.filter((mark) => mark.figures?.response_time != null);
  const traces = [curveOf(outlook.curve), ...known.map(markOf)];

  const times = traces.flatMap((trace) => trace.y).filter((time) => time > 0);
  const isWide = Math.max(...times) > RATIO_FOR_A_LOG_AXIS * Math.min(...times);
  const scale = isWide ? { type: "log", dtick: 1 } : { type: "linear" };
  draw("tradeoff", traces, {
    x: { title: "planted error left (%)", rangemode: "tozero" },
    y: { title: "mean response time (ms)", rangemode: "tozero", ...scale },
  });
}
