// Giving and taking back verdicts on the sensor that is shown.

import { amendAddress } from "./address.js";
import { Refused, change } from "./requests.js";
import { addressToJudge, askForEpisodes } from "./review.js";
import { capitalised, element, fillTable, make, moment, say } from "./text.js";

const HAS_AN_OFFSET = /(Z|:\d\d(\.\d+)?\s*[+-]\d\d(:?\d\d)?)$/i;
const DATE_ALONE = /^\d{4}-\d\d-\d\d$/;

let subject = {};
let markedPeriod = "";
let onChange = () => {};

/** The page shows UTC, whatever the stream's own time zone. */
function inUtc(id, timeOfDay) {
  const text = element(id).value.trim();
  if (!text || HAS_AN_OFFSET.test(text)) return text;
  return DATE_ALONE.test(text) ? `${text}T${timeOfDay}Z` : `${text.replace(" ", "T")}Z`;
}

async function attempt(method, path, content) {
  try {
    return await change(method, path, element("verdict-token").value.trim(), content);
  } catch (error) {
    say("verdict-outcome", error instanceof Refused ? `Refused. ${capitalised(error.message)}` : "The service did not answer. Try again.");
    return false;
  }
}

async function save(event) {
  event.preventDefault();
  const verdict = {
    stream: subject.stream,
    key: subject.key ?? "",
    column: element("verdict-whole").checked ? "" : element("column").value,
    start: inUtc("verdict-start", "00:00:00"),
    end: inUtc("verdict-end", "23:59:59.999"),
    verdict: element("verdict").value,
    note: element("verdict-note").value,
  };
  const saved = await attempt("POST", "v1/labels", verdict);
  if (!saved) return;
  const [{ warning }] = await saved.json();
  for (const id of ["verdict", "verdict-note", "verdict-start", "verdict-end"]) element(id).value = "";
  const revised = warning ? `. ${warning}` : ", and the retained results are being revised";
  say("verdict-outcome", `Saved. It holds from now on${revised}. `);
  amendAddress({ from: null, to: null });
  onChange();
  const [next] = (await askForEpisodes()).episodes;
  if (next) element("verdict-outcome").append(Object.assign(make("a", "Next episode to review"), { href: addressToJudge(next) }));
}

async function remove({ target }) {
  if (!target.matches("button") || !(await attempt("DELETE", `v1/labels/${target.value}`))) return;
  say("verdict-outcome", "Removed. The results that it changed are being revised.");
  onChange();
}

/** `from` and `to` are the period that is marked, in seconds. `renew` is called when the verdicts have changed. */
export function openVerdicts({ stream, key, from, to }, renew) {
  const isOtherSensor = stream !== subject.stream || key !== subject.key;
  const period = from && to ? `${from} ${to}` : "";
  if (isOtherSensor || (period && period !== markedPeriod)) {
    element("verdict-start").value = period && moment(Number(from));
    element("verdict-end").value = period && moment(Number(to));
    say("verdict-outcome", "");
  }
  subject = { stream, key };
  markedPeriod = period;
  onChange = renew;
}

export function showVerdicts({ verdicts }) {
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

element("verdict-form").addEventListener("submit", save);
element("verdict-table").addEventListener("click", remove);
