// What the two lanes do differently on the user's own latest batches.

import { askJson } from "./requests.js";
import { count, element, fill, fillTable, plural, say } from "./text.js";
import { shownValue } from "./trace.js";

export function offerStreams(streams) {
  element("lanes-stream").hidden = streams.length < 2;
  fill("lanes-stream", streams, () => streams.map((name) => new Option(name)));
}

function summaryOf({ rows, differing, first }) {
  if (!rows) return "No batch of this stream's present tuning is retained. Send some, and try again.";
  if (!differing) return `On your last ${count(rows)} rows, both lanes give the same values and flags.`;
  const shown = differing > first.length ? ` These are the last ${first.length}.` : "";
  return `On your last ${count(rows)} rows, the lanes differ in ${plural(differing, "value", "values")}.${shown}`;
}

async function compare({ target }) {
  target.disabled = true;
  say("lanes-summary", "Both lanes are cleaning your latest batches.");
  try {
    const answer = await askJson("dashboard/lanes", { stream: element("lanes-stream").value });
    const rows = answer.first.map((cell) => [
      cell.time,
      cell.key,
      cell.column,
      shownValue(cell.old),
      `${shownValue(cell.other)} (${cell.other_flag})`,
      `${shownValue(cell.present)} (${cell.present_flag})`,
    ]);
    say("lanes-summary", summaryOf(answer));
    fillTable("lanes-table", ["Time", "Sensor", "Column", "Came as", "fast", "thorough"], rows, "");
  } catch {
    say("lanes-summary", "The service did not answer. Try again.");
  }
  target.disabled = false;
}

element("compare-lanes").addEventListener("click", compare);
