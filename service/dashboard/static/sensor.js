// The view of one sensor: a column's state, its readings, its episodes and its flags.

import { addressOf, amendAddress } from "./address.js";
import { normalButton } from "./normal.js";
import { loadPlotly } from "./plot.js";
import { askJson, exportAddress, keepLoading } from "./requests.js";
import { count, element, fill, fillTable, inWords, moment, plural, say } from "./text.js";
import { drawTrace, shownValue } from "./trace.js";
import { openVerdicts, showVerdicts } from "./verdicts.js";

const SHORTEST_WINDOW = 1; // seconds
const AROUND_AN_EPISODE = 0.3; // of its length
const NOTHING_KEPT = "None of its readings is kept here. They have expired, or another serve took them in.";

let chosen = {};
let marked = null; // the period that a verdict is being given on
let trace = null;
let drawn = ""; // what the chart shows, as JSON
let isDragging = false;

function stateOf({ states, columns, column }) {
  if (columns.length && !columns.includes(column)) return `This sensor has no column ${column}. Choose one below.`;
  const own = states.find((state) => state.column === column);
  if (!own) return states.length || trace ? `${column} has no health.` : "No such sensor has reported.";
  const fault = own.fault && own.fault !== own.state ? ` (${inWords(own.fault)})` : "";
  if (own.fault === "maintenance") return `${column} is in maintenance. The last reading is from ${moment(own.last_seen)} UTC.`;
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
  const rows = episodes.toReversed().map(({ start, end, state, fault, verdict }) => {
    const last = end ?? Math.max(trace?.extent[1] ?? start, start);
    const margin = AROUND_AN_EPISODE * (last - start) + SHORTEST_WINDOW;
    const href = addressOf("sensor", { ...chosen, column, start: start - margin, end: last + margin });
    const until = end == null ? "goes on" : moment(end);
    const offer = normalButton({ stream: chosen.stream, column, fault, state, verdict });
    return [{ state }, inWords(fault), { text: moment(start), href }, until, verdict && { state: verdict }, offer];
  });
  fillTable("episode-table", ["State", "Fault", "From (UTC)", "To (UTC)", "Your verdict", ""], rows, "None.");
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
  const { stream, key = "", start, end } = chosen;
  const period = { start: start && `${moment(Number(start))}Z`, end: end && `${moment(Number(end))}Z` };
  element("export-readings").href = exportAddress("readings", { stream, key, ...period });
  element("export-episodes").href = exportAddress("episodes", { stream, key });
  await loadPlotly();
  // Drawing would end a drag and hide a hover text, so it waits for the first, and is left out if nothing is new.
  const content = JSON.stringify([answer, marked, isMarking(), matchMedia("(prefers-color-scheme: dark)").matches]);
  if (isDragging || content === drawn) return;
  drawn = content;
  element("trace").style.visibility = "";
  drawTrace({ ...answer, marked }, NOTHING_KEPT, { showWindow, markPeriod: isMarking() && markPeriod });
}

/** Nothing of one sensor or column may stay under another's name, even if the other's data never comes. */
function clear() {
  trace = null;
  drawn = "";
  say("sensor-state", "");
  say("trace-note", "");
  const nothing = { states: [], columns: [], column: "", episodes: [], verdicts: [] };
  for (const showPart of [showColumns, showEpisodes, showFlags, showVerdicts]) showPart(nothing);
  for (const id of ["export-readings", "export-episodes"]) element(id).removeAttribute("href");
  element("trace").style.visibility = "hidden";
}

const isMarking = () => element("marking").ariaPressed === "true";

const renew = () => dispatchEvent(new Event("hashchange"));

function markPeriod(from, to) {
  element("marking").ariaPressed = "false";
  amendAddress({ column: element("column").value, from, to });
  element("verdict").focus({ preventScroll: true });
}

export function open({ stream, key, column, start, end, from, to }, noteOutcome) {
  const shownColumn = chosen.column ?? element("column").value;
  if (stream !== chosen.stream || key !== chosen.key || (column ?? shownColumn) !== shownColumn) clear();
  chosen = { stream, key, column, start, end };
  marked = from && to ? { start: Number(from), end: Number(to) } : null;
  openVerdicts({ stream, key, from, to }, renew);
  say("sensor-name", key ? `${key}, in the stream ${stream}` : `The sensor of the stream ${stream}`);
  const showAndNote = (answer) => show(answer).then(() => noteOutcome(null));
  return keepLoading(() => askJson("dashboard/sensor", chosen), showAndNote, noteOutcome);
}

element("trace").addEventListener("pointerdown", () => (isDragging = true), true);
for (const type of ["pointerup", "pointercancel"]) addEventListener(type, () => (isDragging = false), true);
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
