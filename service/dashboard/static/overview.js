// The first view: what the service is doing, and how well.

import { amendAddress } from "./address.js";
import { loadPlotly } from "./plot.js";
import { askJson, keepLoading } from "./requests.js";
import { showDeadLetters, showTables } from "./tables.js";
import { count, duration, element, mix, percent, plural, say, sum } from "./text.js";
import { drawRepairs, drawTimeline } from "./timeline.js";
import { drawTradeoff } from "./tradeoff.js";
import { followPresent, setUpWhatIf, supposed } from "./whatif.js";
import { fillWorkList, headlineOf as workHeadlineOf } from "./work.js";

const LONGEST_PAUSE_MS = 5000;
const FIRST_ENTRIES = 5; // of the work list
const WORSE_THAN_PLANNED = 0.02; // in the share of planted error
const SLOW_RATE = 0.5; // batches a second; below it, the time between two says more

let latest = null;
let sensors = 0;
let troubled = 0;
let hasToken = false;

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
  if (state.present.figures?.failure > state.outlook.planned_failure + WORSE_THAN_PLANNED) {
    return "The latest batches took faster lanes than this load calls for, because they came in a burst or had waited.";
  }
  if (state.present.figures) return state.outlook.advice;
  if (state.backlog) return "Check the workers below.";
  if (isRefusing(state)) return `The last reason: ${state.refusals[0].reason}`;
  if (state.present.set_aside) return "The dead letters below give the reasons.";
  const url = new URL(".", location).href.replace(/\/$/, "");
  return `To send some: ${hasToken ? "CLEANLANE_TOKEN=YOUR_TOKEN " : ""}cleanlane send FILE --url ${url} --stream ${state.scenario.streams[0].name}`;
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
  const { last_figures: figures, rate, quiet_seconds } = state.present;
  const hasStopped = figures && !state.present.figures;
  say("tiles-age", hasStopped ? `These figures are of the last batches, ${duration(quiet_seconds)} ago.` : "");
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
  else say("tile-rate", state.present.figures && rate == null ? "–" : count(rate ?? 0));
  say("tile-backlog", count(state.backlog));
}

function showTroubled() {
  say("tile-sensors", sensors ? `${count(troubled)} of ${count(sensors)}` : "–");
  element("tile-sensors").classList.toggle("alarming", troubled > 0);
  if (latest) say("advice", adviceOf(latest));
}

export function showStatus(status) {
  hasToken = status.has_token;
  sensors = sum(Object.values(status.sensors));
  showTroubled();
}

async function show(state) {
  latest = state;
  say("headline", headlineOf(state));
  say("advice", adviceOf(state));
  say("tradeoff-note", tradeoffNoteOf(state));
  showTiles(state);
  showTables(state);
  followPresent(state);
  await loadPlotly();
  drawTradeoff(state, supposed);
  drawTimeline(state.history);
  drawRepairs(state);
}

function showWork(list) {
  troubled = list.alarms;
  showTroubled();
  element("worst").hidden = !list.total && !list.silent_streams.length;
  say("worst-headline", workHeadlineOf(list));
  fillWorkList("worst-list", list);
}

export function open({ span }, noteOutcome) {
  element("span").value = span ?? "";
  const load = () => askJson("dashboard/state", { span: element("span").value || null });
  const stops = [
    keepLoading(load, (state) => show(state).then(() => noteOutcome(null)), noteOutcome, LONGEST_PAUSE_MS),
    keepLoading(() => askJson("dashboard/work", { limit: FIRST_ENTRIES }), showWork, noteOutcome, LONGEST_PAUSE_MS),
    keepLoading(() => askJson("dashboard/dead"), showDeadLetters, () => showDeadLetters(null), 3 * LONGEST_PAUSE_MS),
  ];
  return () => stops.forEach((stop) => stop());
}

element("span").addEventListener("change", ({ target }) => amendAddress({ span: target.value || null }));
setUpWhatIf(() => loadPlotly().then(() => drawTradeoff(latest, supposed)));
