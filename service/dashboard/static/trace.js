// The chart of one sensor's column: raw against cleaned, with its flags marked and its episodes shaded.

import { colour, draw, escaped, labelOf, shading, stateColour } from "./plot.js";
import { element, moment } from "./text.js";

const PADDING = 0.15; // of the cleaned values' range, above and below
const LINE_LENGTH = 48; // characters in a line of a hover text
const SYMBOLS = { repaired: "circle", suspect: "triangle-up", bad: "x", missing: "x", dropped: "square" };

let actions = {};

export const shownValue = (value) => (value == null ? "no value" : String(value));

const secondsOf = (date) => Date.parse(`${date.length > 10 ? date.replace(" ", "T") : `${date}T00:00`}Z`) / 1000;

/** Only the cleaned values count: one raw reading that is a thousand times too large would flatten the rest. */
function rangeOf({ time, raw, cleaned, start, end }) {
  const inWindow = (values) => values.filter((value, row) => value != null && time[row] >= start && time[row] <= end);
  const values = inWindow(cleaned).length ? inWindow(cleaned) : inWindow(raw);
  if (!values.length) return [0, 1];
  const low = Math.min(...values);
  const high = Math.max(...values);
  const padding = high > low ? PADDING * (high - low) : 1;
  return [low - padding, high + padding];
}

function describe({ time, flag, raw, cleaned, reason }) {
  const lines = reason.match(new RegExp(`\\S.{0,${LINE_LENGTH}}(?=\\s|$)|\\S+`, "g")) ?? [];
  return [`${moment(time)}: ${flag}`, `${shownValue(raw)} → ${shownValue(cleaned)}`, ...lines].map(escaped).join("<br>");
}

/** A mark sits on the value that left, or else on the one that came. What is out of range sits at the edge. */
function marksOf(flag, marks, [low, high]) {
  const heightOf = ({ raw, cleaned }) => Math.min(Math.max(cleaned ?? raw ?? low, low), high);
  return {
    name: flag,
    x: marks.map((mark) => moment(mark.time)),
    y: marks.map(heightOf),
    text: marks.map(describe),
    mode: "markers",
    marker: { color: stateColour(flag), symbol: SYMBOLS[flag] ?? "circle-open", size: 7 },
    hovertemplate: "%{text}<extra></extra>",
    cliponaxis: false,
  };
}

/** The readings with an empty one inside each silence, so that no line is drawn across it. */
function withSilences({ time, raw, cleaned }, episodes) {
  const breaks = episodes.filter(({ state, end }) => state === "silent" && end).map(({ start, end }) => [(start + end) / 2, null, null]);
  return [...time.map((seconds, row) => [seconds, raw[row], cleaned[row]]), ...breaks].sort(([one], [other]) => one - other);
}

function tracesOf(trace, episodes, range) {
  const rows = withSilences(trace, episodes);
  const x = rows.map(([seconds]) => moment(seconds));
  const mode = x.length < 50 ? "lines+markers" : "lines";
  const line = (name, y, style) => ({ name, x, y, mode, line: style, marker: { size: 3 }, hoverinfo: "skip" });
  const byFlag = Map.groupBy(trace.marks, (mark) => mark.flag);
  return [
    line("raw", rows.map((row) => row[1]), { color: colour("grey"), width: 1 }),
    line("cleaned", rows.map((row) => row[2]), { color: colour("text"), width: 1.3 }),
    ...[...byFlag].map(([flag, marks]) => marksOf(flag, marks, range)),
  ];
}

function noteRelayout(changes) {
  const start = changes["xaxis.range[0]"];
  const end = changes["xaxis.range[1]"];
  if (start && end) actions.showWindow(secondsOf(start), secondsOf(end));
}

function noteSelection(selection) {
  const ends = selection?.range?.x.map((date) => Math.round(secondsOf(date)));
  if (ends && actions.markPeriod) actions.markPeriod(Math.min(...ends), Math.max(...ends));
}

/** A bar along the top for each verdict, and a frame around the period that is marked. */
function verdictShapes(verdicts, marked, trace) {
  const bars = verdicts
    .filter(({ start, end }) => (start ?? -Infinity) <= trace.end && (end ?? Infinity) >= trace.start)
    .map(({ start, end, verdict }) => ({
      ...shading(moment(start ?? trace.start), moment(end ?? trace.end), stateColour(verdict)),
      y0: 0.96,
      opacity: 1,
      line: { width: 2, color: stateColour(verdict) },
    }));
  const frame = marked && {
    ...shading(moment(marked.start), moment(marked.end), "transparent"),
    opacity: 1,
    line: { width: 1.5, dash: "dash", color: colour("blue") },
  };
  return frame ? [...bars, frame] : bars;
}

/**
 * `showWindow` is called with the times that the user has panned or zoomed to.
 * If there is a `markPeriod`, a drag does not pan, and that is called with its ends.
 */
export function drawTrace({ trace, episodes, verdicts, marked, column }, whenEmpty, { showWindow, markPeriod }) {
  if (!trace || trace.is_text) {
    draw("trace", [], { x: {}, y: {}, emptyMessage: trace ? "This column holds text. Its flags are below." : whenEmpty });
    return;
  }
  const range = rangeOf(trace);
  const spare = trace.end > trace.start ? 0 : 1;
  const shown = episodes.filter(({ start, end }) => start <= trace.end && (end ?? Infinity) >= trace.start);
  const alarms = shown.filter(({ verdict }) => !verdict || verdict === "faulty");
  const hasMouse = matchMedia("(pointer: fine)").matches; // a finger scrolls the page, and has the buttons
  const options = {
    x: { title: "time of the reading (UTC)", type: "date", range: [moment(trace.start - spare), moment(trace.end + spare)], fixedrange: !hasMouse && !markPeriod },
    y: { title: labelOf(column), range },
    shapes: [
      ...alarms.map(({ start, end, state }) => shading(moment(start), moment(end ?? trace.end), stateColour(state))),
      ...verdictShapes(verdicts, marked, trace),
    ],
    hovermode: "closest",
    dragmode: markPeriod ? "select" : hasMouse && "pan",
    selectdirection: "h",
    selections: [],
    uirevision: false,
    showlegend: true,
  };
  draw("trace", tracesOf(trace, shown, range), options, { scrollZoom: false, doubleClick: false });
  for (const [event, listener] of Object.entries({ plotly_relayout: noteRelayout, plotly_selected: noteSelection })) {
    element("trace").removeAllListeners?.(event);
    element("trace").on?.(event, listener);
  }
  actions = { showWindow, markPeriod };
}
