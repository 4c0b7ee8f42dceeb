// Figures as words, and putting text on the page. Users' text only ever goes in through textContent.

const LEAST_SHARE_NAMED = 0.005;
const LONGEST_UNBROKEN = 26; // characters. Only a longer cell of a table may take several lines
const UNITS = [
  ["days", 86400],
  ["h", 3600],
  ["min", 60],
];

export const element = (id) => document.getElementById(id);

export const sum = (numbers) => numbers.reduce((total, number) => total + number, 0);

/** Only nothing is 0%, and only all is 100%. */
export function percent(share) {
  if (share == null) return "–";
  if (share > 0 && share < 0.0005) return "<0.1%";
  if (share > 0.9995 && share < 1 - 1e-9) return ">99.9%";
  const isNearAnEnd = (share > 0 && share < 0.1) || (share > 0.9 && share < 1 - 1e-9);
  return `${(100 * share).toFixed(isNearAnEnd ? 1 : 0)}%`;
}

export function count(number) {
  const digits = number < 1 ? { maximumSignificantDigits: 2 } : { maximumFractionDigits: number < 10 ? 1 : 0 };
  return number.toLocaleString("en", digits);
}

export const plural = (number, one, several) => `${count(number)} ${number === 1 ? one : several}`;

export function duration(seconds) {
  if (seconds == null) return "–";
  if (seconds < 1) return `${count(1000 * seconds)}\u00a0ms`;
  const [unit, size] = UNITS.find(([, size]) => seconds >= 2 * size) ?? ["s", 1];
  return `${count(seconds / size)}\u00a0${unit}`;
}

/** A reading's time, from seconds or ISO 8601, in UTC. */
export function moment(time) {
  if (time == null) return "";
  const date = new Date(typeof time === "number" ? 1000 * time : time);
  return Number.isNaN(date.getTime()) ? String(time) : date.toISOString().replace("T", " ").replace(/(\.000)?Z/, "");
}

export const capitalised = (text) => text[0].toUpperCase() + text.slice(1);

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

export const link = (text, href) => Object.assign(make("a", text), { href });

export const badge = (state) => Object.assign(make("span", state), { className: `state ${state}` });

export const inWords = (fault) => fault?.replaceAll("_", " ");

const shown = new Map();

/** Replace an element's children only when their data has changed, so that a selection or an open list survives. */
export function fill(id, data, build) {
  const signature = JSON.stringify(data);
  if (shown.get(id) !== signature) element(id).replaceChildren(...build());
  shown.set(id, signature);
}

/** A cell is a text, `{ text, href }` for a link, `{ text, value }` for a button, or `{ state }` for a badge. */
function contentOf(cell) {
  if (cell?.value) return Object.assign(make("button", cell.text), { type: "button", value: cell.value });
  if (cell?.href) return link(cell.text, cell.href);
  if (cell?.state) return badge(cell.state);
  return String(cell ?? "");
}

export function fillTable(id, headings, rows, whenEmpty) {
  const cellOf = (cell, place) => {
    const made = make("td", contentOf(cell));
    made.dataset.heading = headings[place];
    made.normalize();
    made.classList.toggle("long", made.textContent.length > LONGEST_UNBROKEN);
    return made;
  };
  fill(id, [headings, rows, whenEmpty], () => {
    if (!rows.length) return [make("tr", Object.assign(make("td", whenEmpty), { className: "empty" }))];
    const head = make("tr", ...headings.map((heading) => make("th", heading)));
    return [head, ...rows.map((row) => make("tr", ...row.map(cellOf)))];
  });
}
