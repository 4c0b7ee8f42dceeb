// Figures as words, and putting text on the page. Users' text only ever goes in through textContent.

import { sum } from "./points.js";

const LEAST_SHARE_NAMED = 0.005;
const TIMEOUT_MS = 8000;

export const element = (id) => document.getElementById(id);

export function percent(share) {
  if (share == null) return "–";
  const decimals = share > 0 && share < 0.1 ? 1 : 0;
  return `${(100 * share).toFixed(decimals)}%`;
}

export const count = (number) => number.toLocaleString("en", { maximumFractionDigits: number < 10 ? 1 : 0 });

export function duration(seconds) {
  if (seconds == null) return "–";
  return seconds < 1 ? `${count(1000 * seconds)}\u00a0ms` : `${count(seconds)}\u00a0s`;
}

/** Such as "80% thorough, 20% fast", from counts or shares by lane. */
export function mix(lanes) {
  const total = sum(Object.values(lanes));
  return Object.entries(lanes)
    .filter(([, value]) => value >= LEAST_SHARE_NAMED * total)
    .sort((one, other) => other[1] - one[1])
    .map(([lane, value]) => `${percent(value / total)} ${lane === "discard" ? "passed on raw" : lane}`)
    .join(", ");
}

export function say(id, text) {
  if (element(id).textContent !== text) element(id).textContent = text;
}

export function make(tag, ...children) {
  const made = document.createElement(tag);
  made.append(...children);
  return made;
}

const shown = new Map();

/** Replace an element's children only when their data has changed, so that a selection or an open list survives. */
export function fill(id, data, build) {
  const signature = JSON.stringify(data);
  if (shown.get(id) !== signature) element(id).replaceChildren(...build());
  shown.set(id, signature);
}

export function fillTable(id, headings, rows, whenEmpty) {
  const line = (tag, cells) => make("tr", ...cells.map((cell) => make(tag, String(cell))));
  fill(id, rows, () => {
    if (rows.length) return [line("th", headings), ...rows.map((row) => line("td", row))];
    return [make("tr", Object.assign(make("td", whenEmpty), { className: "empty" }))];
  });
}

export async function fetchJson(path, parameters) {
  const url = `${path}?${new URLSearchParams(parameters)}`;
  const response = await fetch(url, { signal: AbortSignal.timeout(TIMEOUT_MS) });
  if (response.status === 401) location.reload(); // the token has changed; the page asks for the new one
  if (!response.ok) throw new Error(`${path} answered ${response.status}`);
  return response.json();
}
