// The view of one sensor: a column's state, its readings, its episodes and its flags.

import { addressOf, amendAddress } from "./address.js";
import { loadPlotly } from "./plot.js";
import { askJson, keepLoading } from "./requests.js";
import { count, element, fill, fillTable, moment, plural, say } from "./text.js";
import { drawTrace, shownValue } from "./trace.js";
import { openVerdicts, showVerdicts } from "./verdicts.js";

const SHORTEST_WINDOW = 1; // seconds
const AROUND_AN_EPISODE = 0.3; // of its length
const NOTHING_KEPT = "None of its readings is kept here. They have expired, or another serve took them in.";

let chosen = {};
let marked = null; // the period that a verdict is being given on
let trace = null;

function stateOf({ states, column }) {
  const own = states.find((state) => state.column === column);
  if (!own) return states.length || trace ? `${column} has no health.` : "No such sensor has reported.";
  const fault = own.fault && own.fault !== own.state ? ` (${own.fault.replaceAll("_", " ")})` : "";
  const since = own.since ? ` since ${moment(own.since)}` : "";
  return `${column} is ${own.state}${fault}${since}. The last reading is from ${moment(own.last_seen)} UTC.`;
}

function showColumns({ states, columns, column }) {
  const byName = new Map(states.map((state) => [state.column, state.state]));
  const labelOf = (name) => ((byName.get(name) ?? "good") === "good" ? name : `${name} (${byName.get(name)})`);
  const labels = columns.map((name) => [name, labelOf(name)]);
  fill("column", labels, () => labels.map(([name, label]) => new Option(label, name)));
  element("column").value = column;
}

function showEpisodes({ episodes, column }) {
  const rows = episodes.toReversed().map(({ start, end, state, fault }) => {
    const last = end ?? Math.max(trace?.extent[1] ?? start, start);
    const margin = AROUND_AN_EPISODE * (last - start) + SHORTEST_WINDOW;
    const href = addressOf("sensor", { ...chosen, column, start: start - margin, end: last + margin });
    return [{ state }, fault?.replaceAll("_", " "), { text: moment(start), href }, end == null ? "goes on" : moment(end)];
  });
  fillTable("episode-table", ["State", "Fault", "From (UTC)", "To (UTC)"], rows, "None.");
}

function showFlags() {
  const marks = trace?.latest_marks ?? [];
  const rows = marks.map(({ time, flag, raw, cleaned, reason }) => [
    moment(time),
    { state: flag },
    shownValue(raw),
    shownValue(cleaned),
    reason,
  ]);
  fillTable("flag-table", ["Time (UTC)", "Flag", "Came as", "Left as", "Reason"], rows, "None in the time shown.");
  const isCut = trace && trace.flagged > marks.length;
  say("flag-note", isCut ? `The last ${marks.length} of ${count(trace.flagged)} in the time shown. Zoom in for others.` : "");
}

function traceNote() {
  if (!trace) return "";
  const sentences = [
    `${plural(trace.readings, "reading", "readings")}.`,
    trace.outside && `${count(trace.outside)} more outside the time shown.`,
    trace.is_thinned && "The lines follow their extremes.",
    trace.flagged > trace.marks.length && `${count(trace.marks.length)} of ${count(trace.flagged)} flags are marked.`,
  ];
  return sentences.filter(Boolean).join(" ");
}

function showWindow(start, end) {
  const spare = Math.max(SHORTEST_WINDOW - (end - start), 0) / 2;
  amendAddress({ column: element("column").value, start: start - spare, end: end + spare });
}

async function show(answer) {
  trace = answer.trace;
  say("sensor-state", stateOf(answer));
  say("trace-note", traceNote());
  showColumns(answer);
  showEpisodes(answer);
  showFlags();
  showVerdicts(answer);
  await loadPlotly();
  drawTrace({ ...answer, marked }, NOTHING_KEPT, { showWindow, markPeriod: isMarking() && markPeriod });
}

const isMarking = () => element("marking").ariaPressed === "true";

const renew = () => dispatchEvent(new Event("hashchange"));

function markPeriod(from, to) {
  element("marking").ariaPressed = "false";
  amendAddress({ column: element("column").value, from, to });
  element("verdict").focus({ preventScroll: true });
}

export function open({ stream, key, column, start, end, from, to }, noteOutcome) {
  chosen = { stream, key, column, start, end };
  marked = from && to ? { start: Number(from), end: Number(to) } : null;
  openVerdicts({ stream, key, from, to }, renew);
  say("sensor-name", key ? `${key}, in the stream ${stream}` : `The sensor of the stream ${stream}`);
  // The chart stands still under the pointer, so that it can be dragged and a reason can be read.
  let isFirst = true;
  const load = () => (isFirst || !isPointedAt() ? askJson("dashboard/sensor", chosen) : null);
  async function showAndNote(answer) {
    isFirst = false;
    if (answer) await show(answer);
    noteOutcome(null);
  }
  return keepLoading(load, showAndNote, noteOutcome);
}

const isPointedAt = () => matchMedia("(hover: hover)").matches && element("trace").matches(":hover");

element("column").addEventListener("change", ({ target }) => amendAddress({ column: target.value }));
element("marking").addEventListener("click", ({ target }) => {
  target.ariaPressed = String(!isMarking());
  renew();
});
element("moves").addEventListener("click", ({ target }) => {
  if (!trace || !target.matches("button")) return;
  if (target.id === "whole") {
    const isEarlyOneHidden = !chosen.start && trace.start > trace.extent[0];
    return amendAddress({ start: isEarlyOneHidden ? trace.extent[0] : null, end: null });
  }
  const start = Number(chosen.start ?? trace.start);
  const width = Number(chosen.end ?? trace.end) - start;
  const middle = start + (0.5 + Number(target.dataset.pan ?? 0)) * width;
  const half = (Number(target.dataset.zoom ?? 1) * width) / 2;
  showWindow(middle - half, middle + half);
});
