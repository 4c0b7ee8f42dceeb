// The tables of workers, streams, schema versions and dead letters.

import { count, duration, fillTable, mix, percent } from "./text.js";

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

function showStreams(streams, plan) {
  const headings = ["Stream", "Batches/s", "Planned (p*)", "Response time", "Planted error left"];
  const rows = streams.map(({ name, rate }) => {
    const planned = plan?.streams[name];
    const lanes = planned ? mix(plan.routing[name]) : "–";
    return [name, count(rate), lanes, duration(planned?.response_time), percent(planned?.failure)];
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

function showDeadLetters(letters) {
  const headings = ["Time", "Stream", "Source", "Reason"];
  const rows = letters.map(({ time, stream, source, reason }) => [
    dateOf(time).toLocaleTimeString(),
    stream,
    source,
    reason,
  ]);
  fillTable("dead-table", headings, rows, "None since the start.");
}

export function showTables(state) {
  showWorkers(state.workers);
  showStreams(state.scenario.streams, state.plan);
  showSchemas(state.schemas);
  showDeadLetters(state.dead_letters);
}
