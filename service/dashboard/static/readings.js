// The charts of the data: repairs by column, and one sensor's raw and cleaned readings.

import { colour, draw, escaped } from "./plot.js";

const MOST_COLUMNS = 10;
const LONGEST_LABEL = 22;
const EARLIEST_TIME = 1e8; // in seconds since 1970; a smaller number is a row's place or a counter
const PADDING = 0.3; // of the cleaned values' range, above and below

function labelOf(name) {
  const shortened = name.length > LONGEST_LABEL ? `${name.slice(0, LONGEST_LABEL - 1)}…` : name;
  return escaped(shortened);
}

function drawRepairs(repairs) {
  const columns = Object.entries(repairs)
    .map(([name, cells]) => ({ name, cells }))
    .sort((one, other) => other.cells - one.cells)
    .slice(0, MOST_COLUMNS);
  const places = [...columns.keys()];
  const bars = {
    type: "bar",
    orientation: "h",
    x: columns.map((column) => column.cells),
    y: places,
    marker: { color: colour("blue") },
    customdata: columns.map((column) => escaped(column.name)),
    hovertemplate: "%{customdata}: %{x:,} cells<extra></extra>",
  };
  const labels = columns.map((column) => labelOf(column.name));
  draw("repairs", [bars], {
    x: { title: "cells changed" },
    y: { tickvals: places, ticktext: labels, autorange: "reversed", showgrid: false },
    emptyMessage: columns.some((column) => column.cells) ? null : "No repairs yet",
    margin: { l: 52, r: 12, t: 6, b: 30 },
  });
}

/** Only the cleaned values count: one raw reading that is a thousand times too large would flatten the rest. */
function rangeOf(readings) {
  const values = readings.map((reading) => reading.cleaned).filter((value) => value != null);
  if (!values.length) return undefined;
  const low = Math.min(...values);
  const high = Math.max(...values);
  const padding = high > low ? PADDING * (high - low) : 1;
  return [low - padding, high + padding];
}

function describe({ raw, cleaned, reason }) {
  return `${raw ?? "no number"} → ${cleaned ?? "missing"}<br>${escaped(reason)}`;
}

function drawTrace(readings, column) {
  const isTimed = readings.every((reading) => reading.time > EARLIEST_TIME);
  const placed = readings.map((reading, index) => ({
    ...reading,
    x: isTimed ? new Date(1000 * reading.time).toISOString() : index,
  }));
  const range = rangeOf(readings);
  const line = (field, style) => ({
    name: field,
    x: placed.map((reading) => reading.x),
    y: placed.map((reading) => reading[field]),
    mode: "lines",
    line: style,
    hoverinfo: "skip",
  });
  const repaired = placed.filter((reading) => reading.reason);
  const marks = {
    name: "repair",
    x: repaired.map((reading) => reading.x),
    y: repaired.map((reading) => reading.cleaned ?? range?.[0]), // an emptied value sits on the axis
    text: repaired.map(describe),
    mode: "markers",
    marker: { color: colour("red"), size: 7 },
    hovertemplate: "%{text}<extra></extra>",
    cliponaxis: false,
  };
  const raw = line("raw", { color: colour("grey"), width: 1 });
  const cleaned = line("cleaned", { color: colour("blue") });
  draw("trace", [raw, cleaned, marks], {
    x: isTimed ? { title: "time of the reading (UTC)", type: "date" } : { title: "reading", type: "linear" },
    y: { title: labelOf(column), range },
    emptyMessage: readings.length ? null : "No readings yet",
    hovermode: "closest",
  });
}

export function drawData({ readings, repairs, column }) {
  drawRepairs(repairs);
  drawTrace(readings, column);
}
