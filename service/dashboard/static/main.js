// Asks the service for its state every two seconds, and shows it.

import { drawData, drawTimeline, drawTradeoff, lanesIn, weighted } from "./charts.js";
import { count, duration, element, fetchJson, fill, fillTable, make, mix, percent, say } from "./text.js";
import { followPresent, setUpWhatIf, supposed } from "./whatif.js";

const POLL_MS = 2000;
const POINTS_KEPT = 900;
const LIVE_POINTS = 5;

let state = null;
let data = null;
let points = [];
let heardAt = null;
const chosen = {};

function live() {
  const recent = points.slice(-LIVE_POINTS);
  const lanes = lanesIn(recent);
  const batches = Object.values(lanes).reduce((sum, finished) => sum + finished, 0);
  return { lanes, rate: batches / (recent.length || 1), response_time: weighted(recent, "mean"), failure: weighted(recent, "failure") };
}

function showSummary(now) {
  const backlog = points.at(-1)?.backlog ?? 0;
  const stream = state.scenario.streams[0].name;
  const hasHadBatches = points.some((point) => point.mean != null);
  const idle = backlog ? "Batches are waiting, and none is finishing." : hasHadBatches ? "No batches right now." : "No batches yet.";
  say("headline", now.rate ? `Cleaning ${count(now.rate)} batches a second: ${mix(now.lanes)}.` : idle);
  const advice = state.pinned ? "The workers are pinned. Without --lane, or lanes and p in cleanlane.toml, they follow the load." : state.outlook.advice;
  const hint = backlog ? "Check the workers below." : `To send some: cleanlane send FILE --url ${location.origin} --stream ${stream}`;
  say("advice", now.rate ? advice : hint);
  say("tile-failure", percent(now.failure));
  say("tile-time", duration(now.response_time));
  say("tile-rate", count(now.rate));
  say("tile-backlog", count(backlog));
  const tooSlow = Object.entries(state.outlook.always).filter(([, figures]) => figures.response_time == null);
  const absent = tooSlow.map(([lane]) => ` Always ${lane} could not keep up.`).join("");
  say("tradeoff-note", `At ${count(state.outlook.rate)} batches a second. Lower and further left is better.${absent}`);
}

function showProblems(problems) {
  fill("problems", problems, () => problems.map((problem) => make("p", problem[0].toUpperCase() + problem.slice(1))));
}

function showTables() {
  const shares = (p) => Object.entries(p).map(([stream, share], _, all) => (all.length > 1 ? `${stream} ` : "") + percent(share)).join(", ");
  const workers = state.workers.map((w) => [w.name, w.lane ?? "–", shares(w.p), percent(w.busy), w.queued, w.state]);
  fillTable("worker-table", ["Worker", "Lane", "Share (p*)", "Busy", "Waiting", "State"], workers, "No worker has joined.");
  const streams = state.scenario.streams.map(({ name, rate }) => {
    const planned = state.plan?.streams[name];
    return [name, count(rate), planned ? mix(state.plan.routing[name]) : "–", duration(planned?.response_time), percent(planned?.failure)];
  });
  fillTable("stream-table", ["Stream", "Batches/s", "Planned (p*)", "Response time", "Planted error left"], streams, "");
  const versions = state.schemas.map((v) => [new Date(1000 * v.time).toLocaleString(), v.stream, v.version, v.changes.join("; "), v.status]);
  fillTable("schema-table", ["Time", "Stream", "Version", "Changes", "State"], versions, "None since tuning.");
  const dead = state.dead_letters.map((d) => [new Date(1000 * d.time).toLocaleTimeString(), d.stream, d.source, d.reason]);
  fillTable("dead-table", ["Time", "Stream", "Source", "Reason"], dead, "None since the start.");
}

function showChoices() {
  const lists = { stream: data.streams, key: [...new Set([data.key, ...data.keys])].sort(), column: Object.keys(data.repairs) };
  for (const [id, names] of Object.entries(lists)) {
    fill(id, names, () => names.map((name) => new Option(name || "(no key)", name)));
    element(id).value = data[id];
  }
}

function show() {
  if (!state) return;
  const now = live();
  showSummary(now);
  showTables();
  drawTradeoff(state, now, supposed);
  drawTimeline(points);
}

async function refreshData() {
  const asked = JSON.stringify(chosen);
  const answer = await fetchJson("dashboard/data", chosen);
  if (asked !== JSON.stringify(chosen)) return;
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
  if (target.id === "stream") for (const id of ["key", "column"]) delete chosen[id];
  chosen[target.id] = target.value;
  refreshData().catch(() => say("connection", "Connection lost"));
});
matchMedia("(prefers-color-scheme: dark)").addEventListener("change", () => {
  show();
  if (data) drawData(data);
});
setUpWhatIf(() => drawTradeoff(state, live(), supposed));
keepPolling();
