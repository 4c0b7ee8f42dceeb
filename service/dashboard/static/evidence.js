// The small plot beside an entry of the work list. It is plain SVG, so that the list need not wait for Plotly.

import { askJson } from "./requests.js";
import { make, moment } from "./text.js";

const WIDTH = 220;
const HEIGHT = 48;
const SILENT_SHARE = 0.2; // of the plot's time, which is left empty after a silent device's last reading

function shape(tag, attributes) {
  const made = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) made.setAttribute(name, value);
  return made;
}

const rounded = (value) => Number(value.toPrecision(4));

function plotOf({ time, raw, column }, { since, is_silent }) {
  const values = raw.filter((value) => value != null);
  if (!values.length) return [make("figcaption", `${column} has had no value.`)];
  const [low, high] = [Math.min(...values), Math.max(...values)];
  const span = (time.at(-1) - time[0] || 1) / (is_silent ? 1 - SILENT_SHARE : 1);
  const x = (seconds) => Math.min(Math.max((WIDTH * (seconds - time[0])) / span, 0), WIDTH);
  const y = (value) => (high > low ? 2 + ((HEIGHT - 4) * (high - value)) / (high - low) : HEIGHT / 2);
  const steps = raw.map((value, row) => (value == null ? "" : `${raw[row - 1] == null ? "M" : "L"}${x(time[row])} ${y(value)}`));
  const range = high > low ? `${rounded(low)} to ${rounded(high)}` : `always ${rounded(low)}`;
  const label = `${column} from ${moment(time[0])} to ${moment(time.at(-1))} UTC: ${range}`;
  const plot = shape("svg", { viewBox: `0 0 ${WIDTH} ${HEIGHT}`, role: "img", "aria-label": label });
  if (since != null) plot.append(shape("rect", { x: x(since), width: WIDTH - x(since), height: HEIGHT }));
  plot.append(shape("path", { d: steps.join("") }));
  return [plot, make("figcaption", `${column}: ${range}`)];
}

let lastLoad = Promise.resolve();

/** The plots load one after the other, so that a page of them does not hold up the service. */
export function evidenceFor(entry) {
  const figure = make("figure");
  const { stream, key, since, columns } = entry;
  async function load() {
    if (!figure.isConnected) return;
    const evidence = await askJson("dashboard/evidence", { stream, key, since, column: columns[0]?.column });
    figure.append(...(evidence ? plotOf(evidence, entry) : [make("figcaption", "None of its readings is kept.")]));
  }
  lastLoad = lastLoad.then(load).catch(() => figure.append(make("figcaption", "The plot could not be loaded.")));
  return figure;
}
