// The charts over time, and the chart of repairs by column.

import { LANE_ORDER, colour, draw, escaped, labelOf, laneColour, milliseconds, shading, stateColour } from "./plot.js";
import { sum } from "./text.js";

const FLAGS = ["repaired", "suspect", "bad", "missing", "unchecked", "good"];

const dateOf = (seconds) => new Date(1000 * seconds);

/** The points in time order, with a null for each outage, so that no line is drawn across one. */
function withOutages({ points, outages }) {
  const breaks = outages.map(([start, end]) => ({ time: (start + end) / 2, isDown: true }));
  return [...points, ...breaks].sort((one, other) => one.time - other.time);
}

function shareOf(counts, name) {
  const total = sum(Object.values(counts));
  return total ? (100 * (counts[name] ?? 0)) / total : null;
}

export function drawTimeline(history) {
  const points = withOutages(history);
  const x = points.map((point) => dateOf(point.time));
  const valuesOf = (valueOf) => points.map((point) => (point.isDown ? null : valueOf(point)));
  const namesIn = (field) => new Set(history.points.flatMap((point) => Object.keys(point[field])));
  const lanes = [...namesIn("lanes")].sort((one, other) => LANE_ORDER.indexOf(one) - LANE_ORDER.indexOf(other));
  const flags = FLAGS.filter((flag) => namesIn("flags").has(flag));
  const hasBatches = lanes.length > 0 || history.points.some((point) => point.backlog);

  const line = (name, color, valueOf, dash) => ({
    name,
    x,
    y: valuesOf(valueOf),
    mode: dash ? "lines" : "lines+markers", // a point with no neighbour is seen only by its marker
    marker: { size: points.length < 40 ? 5 : 2.5 },
    line: { color, dash },
  });
  const bars = (name, color, field) => ({
    name,
    type: "bar",
    x,
    y: valuesOf((point) => shareOf(point[field], name)),
    width: 1000 * history.width,
    marker: { color, line: { width: 0 } },
  });
  const outages = history.outages.map(([start, end]) => ({
    ...shading(dateOf(start), dateOf(end), colour("rule")),
    layer: "above", // or the bars of a slow fleet, which are wider than a short outage, would hide it
    opacity: 0.95,
    name: "not running",
    label: { text: "not running", textangle: -90, font: { size: 11 } },
  }));
  const chart = (id, y, traces, emptyMessage = "No batches in this time") =>
    draw(id, traces, {
      x: { type: "date", nticks: 4, showgrid: false },
      y: { rangemode: "tozero", hoverformat: ".3~r", ...y },
      emptyMessage: hasBatches && traces.length ? null : emptyMessage,
      hovermode: "x unified",
      barmode: "stack",
      shapes: outages,
      showlegend: traces.length > 1 || traces[0]?.type === "bar",
    });
  const whole = { range: [0, 100] };

  chart("quality", { title: "% of numbers", ...whole }, flags.map((flag) => bars(flag, stateColour(flag), "flags")), "No numbers in this time");
  chart("failure", { title: "% of the planted error" }, [
    line("planted error left", colour("blue"), (point) => (point.failure == null ? null : 100 * point.failure)),
  ]);
  chart("times", { title: "ms" }, [
    line("mean", colour("blue"), (point) => milliseconds(point.response_time)),
    line("95% under", colour("orange"), (point) => milliseconds(point.p95)),
    line("predicted", colour("grey"), (point) => milliseconds(point.predicted), "dot"),
  ]);
  chart("load", { title: "batches a second" }, [
    line("finished", colour("blue"), (point) => point.rate),
    line("planned for", colour("grey"), (point) => point.planned, "dot"),
  ]);
  chart("lanes", { title: "% of batches", ...whole }, lanes.map((lane) => bars(lane, laneColour(lane), "lanes")));
  chart("backlog", { title: "batches" }, [line("waiting", colour("blue"), (point) => point.backlog)]);
}

export function drawRepairs({ repairs, scenario }) {
  const names = repairs.map(({ stream, column }) => (scenario.streams.length > 1 ? `${stream}: ${column}` : column));
  const places = [...repairs.keys()];
  const bars = {
    type: "bar",
    orientation: "h",
    x: repairs.map((column) => column.cells),
    y: places,
    marker: { color: colour("blue") },
    customdata: names.map(escaped),
    hovertemplate: "%{customdata}: %{x:,} cells<extra></extra>",
  };
  draw("repairs", [bars], {
    x: { title: "cells changed" },
    y: { tickvals: places, ticktext: names.map(labelOf), autorange: "reversed", showgrid: false },
    emptyMessage: repairs.length ? null : "No cell has been changed",
    margin: { l: 52, r: 12, t: 6, b: 30 },
  });
}
