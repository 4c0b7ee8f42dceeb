// The tables of workers, streams, schema versions, refusals and dead letters.

import { count, duration, element, fillTable, mix, percent, say } from "./text.js";

const dateOf = (seconds) => new Date(1000 * seconds);

/** A worker's share of each stream. A lone stream is not named. */
function sharesOf(worker) {
  const shares = Object.entries(worker.p);
  const texts = shares.map(([stream, share]) => (shares.length > 1 ? `${stream} ${percent(share)}` : percent(share)));
  return texts.join(", ");
}

function showWorkers(workers) {
  const headings = ["Worker", "Lane", "Share (p*)", "Busy", "Waiting", "State"];
  const rows = workers.map((worker) => [
    worker.name,
    worker.lane ?? "–",
    sharesOf(worker),
    percent(worker.busy),
    worker.queued,
    worker.state,
  ]);
  fillTable("worker-table", headings, rows, "No worker has joined.");
}

function showStreams({ scenario: { streams }, plan, flag_only }) {
  const headings = ["Stream", "Batches/s", "Planned (p*)", "Response time", "Planted error left"];
  const rows = streams.map(({ name, rate }) => {
    const planned = plan?.streams[name];
    const lanes = planned ? mix(plan.routing[name]) : "–";
    const failure = percent(planned?.failure) + (flag_only.includes(name) ? " if repaired" : "");
    return [name, count(rate), lanes, duration(planned?.response_time), failure];
  });
  fillTable("stream-table", headings, rows, "");
}

function showSchemas(schemas) {
  const headings = ["Time", "Stream", "Version", "Changes", "State"];
  const rows = schemas.map(({ time, stream, version, changes, status }) => [
    dateOf(time).toLocaleString(),
    stream,
    version,
    changes.join("; "),
    status,
  ]);
  fillTable("schema-table", headings, rows, "None since tuning.");
}

function showRefusals(refusals) {
  const headings = ["Last", "Stream", "Status", "Batches", "Reason"];
  const rows = refusals.map((refusal) => [
    dateOf(refusal.time).toLocaleString(),
    refusal.stream,
    refusal.status,
    count(refusal.count),
    refusal.reason,
  ]);
  element("refusals").hidden = !rows.length;
  fillTable("refusal-table", headings, rows, "");
}

/** `letters` is null if they could not be read. */
export function showDeadLetters(letters) {
  const headings = ["Time", "Stream", "Source", "Reason"];
  const latest = letters?.latest ?? [];
  const rows = latest.map(({ time, stream, source, reason }) => [dateOf(time).toLocaleString(), stream, source, reason]);
  fillTable("dead-table", headings, rows, letters ? "None." : "They cannot be read right now.");
  say("dead-count", letters?.count > rows.length ? `The latest ${rows.length} of ${count(letters.count)}.` : "");
}

export function showTables(state) {
  showWorkers(state.workers);
  showStreams(state);
  showSchemas(state.schemas);
  showRefusals(state.refusals);
}
