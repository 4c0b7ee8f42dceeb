// The view of all sensors: what is broken now and since when, worst first.

import { addressOf, amendAddress } from "./address.js";
import { ask, exportAddress, keepLoading } from "./requests.js";
import { count, element, fill, fillTable, inWords, moment, plural, say, sum } from "./text.js";

const PAGE = 50;
const TYPING_MS = 200;
const LONGEST_PAUSE_MS = 5000;
const TROUBLES = ["bad", "silent", "missing", "suspect"];

let chosen = {};
let hasSeveralStreams = false;
let typing = null;

const troubledIn = (counts) => sum(TROUBLES.map((state) => counts[state] ?? 0));

function fillSensorTable(id, sensors, namesStreams, whenEmpty) {
  const first = namesStreams ? 0 : 1;
  const headings = ["Stream", "Sensor", "Column", "State", "Fault", "Since (UTC)", "Last seen (UTC)"];
  const rows = sensors.map(({ stream, key, column, state, fault, since, last_seen }) => [
    stream,
    { text: key ?? "(no key)", href: addressOf("sensor", { stream, key, column }) },
    column,
    { state },
    inWords(fault),
    moment(since),
    moment(last_seen),
  ]);
  fillTable(id, headings.slice(first), rows.map((row) => row.slice(first)), whenEmpty);
}

function headlineOf(counts) {
  const total = sum(Object.values(counts));
  const troubled = troubledIn(counts);
  if (!total) return "No sensor has reported a number yet.";
  if (!troubled) return `No lasting fault is known in ${plural(total, "sensor", "sensors")}.`;
  return `${count(troubled)} of ${plural(total, "sensor", "sensors")} ${troubled === 1 ? "has" : "have"} a problem.`;
}

export function showStatus({ sensors, streams }) {
  const parts = Object.entries(sensors).filter(([, number]) => number);
  say("fleet-headline", headlineOf(sensors));
  const counts = parts.map(([state, number]) => `${count(number)} ${state}`).join(", ");
  say("fleet-counts", counts && `By each sensor's worst column: ${counts}.`);
  hasSeveralStreams = streams.length > 1;
  element("stream-choice").hidden = !hasSeveralStreams;
  fill("stream", streams, () => [new Option("all", ""), ...streams.map((name) => new Option(name))]);
  element("stream").value = chosen.stream ?? "";
}

async function load() {
  const { search, state, stream, offset } = chosen;
  const response = await ask("v1/sensors", { search, state, stream, offset, limit: PAGE });
  return { sensors: await response.json(), total: Number(response.headers.get("X-Total-Count")) };
}

function show({ sensors, total }) {
  const isFiltered = chosen.search || chosen.state || chosen.stream || chosen.offset;
  fillSensorTable("fleet-table", sensors, hasSeveralStreams, isFiltered ? "Nothing matches." : "None yet.");
  const last = chosen.offset + sensors.length;
  say("page-note", sensors.length ? `${count(chosen.offset + 1)} to ${count(last)} of ${count(total)} columns` : "");
  element("previous").disabled = !chosen.offset;
  element("next").disabled = last >= total;
}

export function open(parameters, noteOutcome) {
  chosen = { ...parameters, offset: Math.max(Number.parseInt(parameters.offset, 10) || 0, 0) };
  if (document.activeElement !== element("search")) element("search").value = chosen.search ?? "";
  element("state").value = chosen.state ?? "";
  element("export-sensors").href = exportAddress("sensors", { search: chosen.search, state: chosen.state, stream: chosen.stream });
  element("stream").value = chosen.stream ?? "";
  const showAndNote = (answer) => {
    show(answer);
    noteOutcome(null);
  };
  return keepLoading(load, showAndNote, noteOutcome, LONGEST_PAUSE_MS);
}

element("filters").addEventListener("submit", (event) => event.preventDefault());
element("filters").addEventListener("input", ({ target }) => {
  const amend = () => element("fleet-view").hidden || amendAddress({ [target.id]: target.value || null, offset: null });
  if (target.id !== "search") return amend();
  clearTimeout(typing);
  typing = setTimeout(amend, TYPING_MS);
});
element("previous").addEventListener("click", () => amendAddress({ offset: Math.max(chosen.offset - PAGE, 0) }));
element("next").addEventListener("click", () => amendAddress({ offset: chosen.offset + PAGE }));
