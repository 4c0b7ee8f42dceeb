// The view of the episodes that await a verdict, the least sure first.

import { addressOf } from "./address.js";
import { normalButton, showNormal } from "./normal.js";
import { askJson, keepLoading } from "./requests.js";
import { duration, fillTable, inWords, moment, plural, say } from "./text.js";

const SHORTEST_MARGIN = 1; // seconds

/** The sensor's view, with as much again on either side, and with the episode marked. */
export function addressToJudge({ stream, key, column, start, end }) {
  const margin = Math.max(end - start, SHORTEST_MARGIN);
  return addressOf("sensor", { stream, key, column, start: start - margin, end: end + margin, from: start, to: end });
}

export const askForEpisodes = () => askJson("dashboard/review");

function show([{ count, episodes }, normal]) {
  showNormal(normal);
  say("review-headline", count ? `${plural(count, "episode awaits", "episodes await")} a verdict.` : "No episode awaits a verdict.");
  const rows = episodes.map((episode) => [
    episode.stream,
    { text: episode.key || "(no key)", href: addressToJudge(episode) },
    episode.column,
    { state: episode.state },
    inWords(episode.fault),
    moment(episode.start),
    duration(episode.end - episode.start),
    normalButton(episode),
  ]);
  fillTable("review-table", ["Stream", "Sensor", "Column", "State", "Fault", "From (UTC)", "Lasted", ""], rows, "None.");
}

export function open(_, noteOutcome) {
  const showAndNote = (answer) => {
    show(answer);
    noteOutcome(null);
  };
  return keepLoading(() => Promise.all([askForEpisodes(), askJson("v1/normal")]), showAndNote, noteOutcome);
}
