// The first view: what the service is doing, and how well.

import { amendAddress } from "./address.js";
import { fillSensorTable, troubledIn } from "./fleet.js";
import { loadPlotly } from "./plot.js";
import { askJson, keepLoading } from "./requests.js";
import { showDeadLetters, showTables } from "./tables.js";
import { count, duration, element, mix, percent, plural, say, sum } from "./text.js";
import { drawRepairs, drawTimeline } from "./timeline.js";
import { drawTradeoff } from "./tradeoff.js";
import { followPresent, setUpWhatIf, supposed } from "./whatif.js";

const LONGEST_PAUSE_MS = 5000;
const SLOW_RATE = 0.5; // batches a second; below it, the time between two says more

let latest = null;
let troubled = 0;

const onlyFlags = (state) => state.flag_only.length === state.scenario.streams.length;

function paceOf(rate) {
  if (rate == null) return "batches";
  return rate < SLOW_RATE ? `a batch every ${duration(1 / rate)}` : `${count(rate)} batches a second`;
}

/** Whether the last thing that happened to a batch was its refusal. */
function isRefusing({ refusals, present, time }) {
  if (!refusals.length || present.figures) return false;
  return present.quiet_seconds == null || time - refusals[0].time < present.quiet_seconds;
}

function headlineOf(state) {
  const { figures, rate, quiet_seconds, refused, set_aside } = state.present;
  const lately = [
    refused && `${plural(refused, "batch was", "batches were")} refused`,
    set_aside && `${plural(set_aside, "message", "messages")} went to the dead letters`,
  ].filter(Boolean);
  const losses = lately.length ? ` In the last minute, ${lately.join(" and ")}.` : "";
  if (figures) {
    const isAllFailing = Object.keys(figures.lanes).every((lane) => lane === "failed");
    if (isAllFailing) return `Every batch is failing.${losses}`;
    const doing = onlyFlags(state) ? "Flagging, but not changing," : "Cleaning";
    return `${doing} ${paceOf(rate)}: ${mix(figures.lanes)}.${losses}`;
  }
  if (state.backlog) return `Batches are waiting, and none is finishing.${losses}`;
  if (isRefusing(state)) {
    const refusals = sum(state.refusals.map((one) => one.count));
    return `Nothing is being cleaned: ${plural(refusals, "batch was", "batches were")} refused.`;
  }
  if (quiet_seconds != null) return `No batch for ${duration(quiet_seconds)}.${losses}`;
  return losses ? `Nothing is being cleaned.${losses}` : "No batches yet.";
}

function adviceOnRouting(state) {
  if (state.present.figures && state.pinned) {
    return "The workers are pinned. Without --lane, or lanes and p in cleanlane.toml, they follow the load.";
  }
  if (state.present.figures) return state.outlook.advice;
  if (state.backlog) return "Check the workers below.";
  if (isRefusing(state)) return `The last reason: ${state.refusals[0].reason}`;
  if (state.present.set_aside) return "The dead letters below give the reasons.";
  const url = new URL(".", location).href.replace(/\/$/, "");
  return `To send some: cleanlane send FILE --url ${url} --stream ${state.scenario.streams[0].name}`;
}

function adviceOf(state) {
  const sentences = [
    troubled && `${plural(troubled, "sensor has", "sensors have")} a problem.`,
    state.flag_only.length && `With flag_only, the values of ${state.flag_only.join(", ")} leave as they came.`,
    adviceOnRouting(state),
  ];
  return sentences.filter(Boolean).join(" ");
}

function tradeoffNoteOf(state) {
  const { rate, always } = state.outlook;
  const tooSlow = Object.keys(always).filter((lane) => always[lane].response_time == null);
  const sentences = [
    `At ${count(rate)} batches a second.`,
    "Lower and further left is better.",
    ...tooSlow.map((lane) => `Always ${lane} could not keep up.`),
    state.flag_only.length ? "The error is what repairs would leave, if flag_only were off." : "",
  ];
  return sentences.join(" ");
}

function showTiles(state) {
  const { figures, rate } = state.present;
  const values = sum(Object.values(figures?.flags ?? {}));
  const failureName = state.flag_only.length ? "Planted error left, if repaired" : "Planted error left";
  const isSlow = rate != null && rate < SLOW_RATE;
  say("tile-good", percent(values ? (figures.flags.good ?? 0) / values : null));
  say("failure-name", failureName);
  say("failure-title", failureName);
  say("tile-failure", percent(figures?.failure));
  say("tile-time", duration(figures?.response_time));
  say("rate-name", isSlow ? "A batch every" : "Batches a second");
  if (isSlow) say("tile-rate", duration(1 / rate));
  else say("tile-rate", figures && rate == null ? "–" : count(rate ?? 0));
  say("tile-backlog", count(state.backlog));
}

export function showSensorCounts(counts) {
  const total = sum(Object.values(counts));
  troubled = troubledIn(counts);
  say("tile-sensors", total ? `${count(troubled)} of ${count(total)}` : "–");
  element("tile-sensors").classList.toggle("alarming", troubled > 0);
  if (latest) say("advice", adviceOf(latest));
}

async function show(state) {
  latest = state;
  say("headline", headlineOf(state));
  say("advice", adviceOf(state));
  say("tradeoff-note", tradeoffNoteOf(state));
  showTiles(state);
  element("worst").hidden = !state.worst.length;
  fillSensorTable("worst-table", state.worst, state.scenario.streams.length > 1, "");
  showTables(state);
  followPresent(state);
  await loadPlotly();
  drawTradeoff(state, supposed);
  drawTimeline(state.history);
  drawRepairs(state);
}

export function open({ span }, noteOutcome) {
  element("span").value = span ?? "";
  const load = () => askJson("dashboard/state", { span: element("span").value || null });
  const stops = [
    keepLoading(load, (state) => show(state).then(() => noteOutcome(null)), noteOutcome, LONGEST_PAUSE_MS),
    keepLoading(() => askJson("dashboard/dead"), showDeadLetters, () => showDeadLetters(null), 3 * LONGEST_PAUSE_MS),
  ];
  return () => stops.forEach((stop) => stop());
}

element("span").addEventListener("change", ({ target }) => amendAddress({ span: target.value || null }));
setUpWhatIf(() => loadPlotly().then(() => drawTradeoff(latest, supposed)));
