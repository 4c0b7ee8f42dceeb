// Asks the service for its state every two seconds, and shows it.

import { batchesByLane, batchesIn, sum, weightedMean } from "./points.js";
import { drawData } from "./readings.js";
import { showTables } from "./tables.js";
import { count, duration, element, fetchJson, fill, make, mix, percent, say } from "./text.js";
import { drawTimeline } from "./timeline.js";
import { drawTradeoff } from "./tradeoff.js";
import { followPresent, setUpWhatIf, supposed } from "./whatif.js";

const POLL_MS = 2000;
const POINTS_KEPT = 900;
const LIVE_POINTS = 5;

let state = null;
let data = null;
let points = [];
let heardAt = null;
const chosen = {};

/** The figures of the last few seconds. */
function live() {
  const recent = points.slice(-LIVE_POINTS);
  return {
    lanes: batchesByLane(recent),
    rate: recent.length ? sum(recent.map(batchesIn)) / recent.length : 0,
    response_time: weightedMean(recent, "mean"),
    failure: weightedMean(recent, "failure"),
  };
}

function headlineOf(now, backlog) {
  if (now.rate) return `Cleaning ${count(now.rate)} batches a second: ${mix(now.lanes)}.`;
  if (backlog) return "Batches are waiting, and none is finishing.";
  const hasHadBatches = points.some((point) => point.mean != null);
  return hasHadBatches ? "No batches right now." : "No batches yet.";
}

function adviceOf(now, backlog) {
  if (now.rate && state.pinned) {
    return "The workers are pinned. Without --lane, or lanes and p in cleanlane.toml, they follow the load.";
  }
  if (now.rate) return state.outlook.advice;
  if (backlog) return "Check the workers below.";
  const stream = state.scenario.streams[0].name;
  return `To send some: cleanlane send FILE --url ${location.origin} --stream ${stream}`;
}

function tradeoffNoteOf({ rate, always }) {
  const tooSlow = Object.keys(always).filter((lane) => always[lane].response_time == null);
  const sentences = [
    `At ${count(rate)} batches a second.`,
    "Lower and further left is better.",
    ...tooSlow.map((lane) => `Always ${lane} could not keep up.`),
  ];
  return sentences.join(" ");
}

function showSummary(now) {
  const backlog = points.at(-1)?.backlog ?? 0;
  say("headline", headlineOf(now, backlog));
  say("advice", adviceOf(now, backlog));
  say("tile-failure", percent(now.failure));
  say("tile-time", duration(now.response_time));
  say("tile-rate", count(now.rate));
  say("tile-backlog", count(backlog));
  say("tradeoff-note", tradeoffNoteOf(state.outlook));
}

function showProblems(problems) {
  const capitalised = (text) => text[0].toUpperCase() + text.slice(1);
  fill("problems", problems, () => problems.map((problem) => make("p", capitalised(problem))));
}

function showChoices() {
  const lists = {
    stream: data.streams,
    key: [...new Set([data.key, ...data.keys])].sort(),
    column: Object.keys(data.repairs),
  };
  for (const [id, names] of Object.entries(lists)) {
    fill(id, names, () => names.map((name) => new Option(name || "(no key)", name)));
    element(id).value = data[id];
  }
}

function show() {
  if (!state) return;
  const now = live();
  showSummary(now);
  showTables(state);
  drawTradeoff(state, now, supposed);
  drawTimeline(points);
}

async function refreshData() {
  const asked = JSON.stringify(chosen);
  const answer = await fetchJson("dashboard/data", chosen);
  if (asked !== JSON.stringify(chosen)) return; // the user has chosen something else meanwhile
  data = answer;
  showChoices();
  drawData(data);
}

async function poll() {
  let answer = null;
  try {
    answer = await fetchJson("dashboard/state", { since: points.at(-1)?.time ?? 0 });
    // The trace stands still under the pointer, so that a repair's reason can be read.
    if (!element("hold").checked && !element("trace").matches(":hover")) await refreshData();
    heardAt = new Date();
  } catch {
    answer = null;
  }
  document.body.classList.toggle("lost", !answer);
  say("connection", answer ? "Live" : "Connection lost");
  const since = heardAt ? ` What you see is from ${heardAt.toLocaleTimeString()}.` : "";
  showProblems(answer ? answer.problems : [`The service does not answer.${since} Trying again.`]);
  if (answer) {
    state = answer;
    points = [...points, ...state.points].slice(-POINTS_KEPT);
    followPresent(state);
    show();
  }
}

async function keepPolling() {
  try {
    if (!document.hidden) await poll();
  } finally {
    setTimeout(keepPolling, POLL_MS);
  }
}

element("choice").addEventListener("change", ({ target }) => {
  if (target.id === "hold") return;
  if (target.id === "stream") {
    delete chosen.key;
    delete chosen.column;
  }
  chosen[target.id] = target.value;
  refreshData().catch(() => say("connection", "Connection lost"));
});
matchMedia("(prefers-color-scheme: dark)").addEventListener("change", () => {
  show();
  if (data) drawData(data);
});
setUpWhatIf(() => drawTradeoff(state, live(), supposed));
keepPolling();
