// Giving and taking back verdicts on the sensor that is shown.

import { amendAddress } from "./address.js";
import { alone, attempt, onPress, report } from "./changes.js";
import { askJson } from "./requests.js";
import { addressToJudge, askForEpisodes } from "./review.js";
import { element, fillTable, link, moment } from "./text.js";

const HAS_AN_OFFSET = /(Z|:\d\d(\.\d+)?\s*[+-]\d\d(:?\d\d)?)$/i;
const DATE_ALONE = /^\d{4}-\d\d-\d\d$/;

let subject = {};
let markedPeriod = "";
let shownColumn = null; // null until the view shows a column that the sensor has
let onChange = () => {};

/** The page shows UTC, whatever the stream's own time zone. */
function inUtc(id, timeOfDay) {
  const text = element(id).value.trim();
  if (!text || HAS_AN_OFFSET.test(text)) return text;
  return DATE_ALONE.test(text) ? `${text}T${timeOfDay}Z` : `${text.replace(" ", "T")}Z`;
}

async function save() {
  if (shownColumn === null) return report("Choose one of the sensor's columns first.");
  const verdict = {
    stream: subject.stream,
    key: subject.key ?? "",
    column: element("verdict-whole").checked ? "" : shownColumn,
    start: inUtc("verdict-start", "00:00:00"),
    end: inUtc("verdict-end", "23:59:59.999"),
    verdict: element("verdict").value,
    note: element("verdict-note").value,
  };
  const saved = await attempt("POST", "v1/labels", verdict);
  if (!saved) return;
  const [{ id, warning }] = await saved.json();
  element("verdict-form").reset();
  report(warning ? `Saved. ${warning}.` : "Saved. The results of that period are being revised.", () => remove(id));
  amendAddress({ from: null, to: null });
  onChange();
  offerNextEpisode(); // Not awaited, because the form ignores clicks until `save` has returned.
}

async function offerNextEpisode() {
  const [next] = (await askForEpisodes()).episodes;
  if (next) element("outcome").append(" ", link("Next episode to review", addressToJudge(next)));
}

async function restore({ id, ...verdict }) {
  if (!(await attempt("POST", "v1/labels", verdict))) return;
  report("The verdict is back.");
  onChange();
}

async function remove(id) {
  const verdict = (await askJson("v1/labels")).find((one) => one.id === id);
  if (!(await attempt("DELETE", `v1/labels/${id}`))) return;
  report("Removed. Any retained result that it changed is being revised.", () => restore(verdict));
  onChange();
}

/** `from` and `to` are the period that is marked, in seconds. `renew` is called when the verdicts have changed. */
export function openVerdicts({ stream, key, from, to }, renew) {
  const isOtherSensor = stream !== subject.stream || key !== subject.key;
  const period = from && to ? `${from} ${to}` : "";
  if (isOtherSensor || (period && period !== markedPeriod)) {
    element("verdict-form").reset();
    element("verdict-start").value = period && moment(Number(from));
    element("verdict-end").value = period && moment(Number(to));
    report("");
  }
  subject = { stream, key };
  markedPeriod = period;
  onChange = renew;
}

export function showVerdicts({ verdicts, columns, column: shown }) {
  shownColumn = columns.includes(shown) ? shown : null;
  const rows = verdicts.toReversed().map(({ id, key, column, start, end, verdict, note }) => [
    { state: verdict },
    `${column || "all columns"}${key || !subject.key ? "" : ", of every sensor"}`,
    start == null ? "the start" : moment(start),
    end == null ? "further notice" : moment(end),
    note,
    { text: "Remove", value: id },
  ]);
  fillTable("verdict-table", ["Verdict", "On", "From (UTC)", "To (UTC)", "Note", ""], rows, "None yet.");
}

element("verdict-form").addEventListener("submit", (event) => {
  event.preventDefault();
  alone(save);
});
onPress("verdict-table", remove);
