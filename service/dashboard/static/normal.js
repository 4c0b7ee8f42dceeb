// Calling a kind of alarm normal for the whole fleet, and undoing that.

import { attempt, onPress, report } from "./changes.js";
import { queryOf } from "./requests.js";
import { element, fillTable, inWords, plural } from "./text.js";

const renew = () => dispatchEvent(new Event("hashchange"));

/** The cell of a table that offers it for an episode. */
export function normalButton({ stream, column, fault, state, verdict }) {
  const isOffered = ["suspect", "bad"].includes(state) && fault !== "labelled" && verdict !== "normal";
  return isOffered ? { text: "This is normal", value: JSON.stringify({ stream, column, fault }) } : "";
}

async function undo(alarm) {
  const answer = await attempt("DELETE", `v1/normal?${queryOf(alarm)}`);
  if (!answer) return;
  const { reopened } = await answer.json();
  report(`The test for "${inWords(alarm.fault)}" is on again in ${alarm.column}. ${plural(reopened, "alarm is", "alarms are")} open again.`);
  renew();
}

async function callNormal(alarm) {
  const answer = await attempt("POST", "v1/normal", alarm);
  if (!answer) return;
  const { closed } = await answer.json();
  const effect = `The test for "${inWords(alarm.fault)}" is now off in ${alarm.column}, for every sensor of ${alarm.stream}.`;
  report(`${effect} That closed ${plural(closed, "open alarm", "open alarms")}.`, () => undo(alarm));
  renew();
}

export function showNormal(alarms) {
  const rows = alarms.map((alarm) => [alarm.stream, alarm.column, inWords(alarm.fault), { text: "Undo", value: JSON.stringify(alarm) }]);
  element("normal").hidden = !rows.length;
  fillTable("normal-table", ["Stream", "Column", "Fault", ""], rows, "");
}

for (const id of ["review-table", "episode-table"]) onPress(id, (value) => callNormal(JSON.parse(value)));
onPress("normal-table", (value) => undo(JSON.parse(value)));
