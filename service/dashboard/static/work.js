// The work list, with one entry for each device that needs attention. The overview shows its first entries.

import { addressOf, amendAddress } from "./address.js";
import { evidenceFor } from "./evidence.js";
import { askJson, exportAddress, keepLoading } from "./requests.js";
import { badge, count, element, fill, inWords, link, make, moment, plural, say } from "./text.js";

const PAGE = 20;
const LONGEST_PAUSE_MS = 5000;

let offset = 0;
let hasSeveralStreams = false;

export function noteStreams(streams) {
  hasSeveralStreams = streams.length > 1;
}

function factsOf({ state, since, last_seen, is_silent, columns }) {
  const faults = columns.map(({ column, fault }) => `${column} (${inWords(fault)})`).join(", ");
  const sentences = [
    faults && `Columns: ${faults}.`,
    since != null && state !== "silent" && `Since ${moment(since)} UTC.`,
    is_silent && `Silent since ${moment(last_seen)} UTC.`,
  ];
  return sentences.filter(Boolean).join(" ");
}

function itemOf(entry) {
  const { stream, key, state, cause, columns } = entry;
  const name = (key || "(no key)") + (hasSeveralStreams ? `, in ${stream}` : "");
  const heading = make("h3", link(name, addressOf("sensor", { stream, key, column: columns[0]?.column })), " ", badge(state));
  const facts = Object.assign(make("p", factsOf(entry)), { className: "note" });
  const download = Object.assign(link("Export its readings", exportAddress("readings", { stream, key })), { className: "button" });
  return make("li", make("div", heading, make("p", cause), facts), evidenceFor(entry), download);
}

/** An entry is drawn again only when more than its last reading has changed. */
export function fillWorkList(id, { entries, silent_streams }) {
  const signature = [hasSeveralStreams, silent_streams, entries.map((entry) => ({ ...entry, last_seen: entry.is_silent }))];
  const noticeOf = (stream) => make("li", make("p", `Every sensor of the stream ${stream} is silent. Check its feed.`));
  fill(id, signature, () => [...entries.map(itemOf), ...silent_streams.map(noticeOf)]);
}

export function headlineOf({ alarms, silent_streams }) {
  if (alarms) return `${plural(alarms, "device needs", "devices need")} attention.`;
  return silent_streams.length ? "A whole stream is silent." : "No device needs attention.";
}

function show(list) {
  say("work-headline", headlineOf(list));
  fillWorkList("work-list", list);
  const last = offset + list.entries.length;
  element("work-pages").hidden = list.total <= PAGE && !offset;
  say("work-page-note", list.entries.length ? `${count(offset + 1)} to ${count(last)} of ${count(list.total)}` : "");
  element("work-previous").disabled = !offset;
  element("work-next").disabled = last >= list.total;
}

export function open(parameters, noteOutcome) {
  offset = Math.max(Number.parseInt(parameters.offset, 10) || 0, 0);
  const showAndNote = (answer) => {
    show(answer);
    noteOutcome(null);
  };
  return keepLoading(() => askJson("dashboard/work", { offset, limit: PAGE }), showAndNote, noteOutcome, LONGEST_PAUSE_MS);
}

element("work-previous").addEventListener("click", () => amendAddress({ offset: Math.max(offset - PAGE, 0) }));
element("work-next").addEventListener("click", () => amendAddress({ offset: offset + PAGE }));
