// The charts over time: load, lanes, response time, planted error and backlog.

import { LANE_ORDER, colour, draw, laneColour, milliseconds } from "./plot.js";
import { batchesByLane, batchesIn, sum, weightedMean } from "./points.js";

const MOST_GROUPS = 150;

/** Neighbouring points are drawn as one, so that a long timeline costs no more than a short one. */
function grouped(points) {
  const size = Math.ceil(points.length / MOST_GROUPS);
  const groups = Map.groupBy(points, (_, index) => Math.floor(index / size));
  return [...groups.values()];
}

const finishedRate = (group) => sum(group.map(batchesIn)) / group.length;

const plannedRate = (group) => sum(group.map((point) => point.offered)) / group.length;

const longestBacklog = (group) => Math.max(...group.map((point) => point.backlog));

function percentLeft(group) {
  const share = weightedMean(group, "failure");
  return share == null ? null : 100 * share;
}

export function drawTimeline(points) {
  const groups = grouped(points);
  const x = groups.map((group) => new Date(1000 * group.at(-1).time));
  const lanes = Object.keys(batchesByLane(points));
  lanes.sort((one, other) => LANE_ORDER.indexOf(one) - LANE_ORDER.indexOf(other));
  const hasBatches = lanes.length > 0 || points.some((point) => point.backlog);

  const line = (name, color, valueOf, dash) => ({
    name,
    x,
    y: groups.map(valueOf),
    mode: "lines",
    line: { color: colour(color), dash },
  });
  const area = (lane) => ({
    name: lane,
    x,
    y: groups.map((group) => batchesByLane(group)[lane] ?? 0),
    mode: "none",
    stackgroup: "lanes",
    groupnorm: "percent",
    fillcolor: laneColour(lane),
  });
  const chart = (id, y, traces) =>
    draw(id, traces, {
      x: { type: "date", tickformat: "%H:%M:%S", nticks: 4, showgrid: false },
      y: { rangemode: "tozero", hoverformat: ".3~r", ...y },
      emptyMessage: hasBatches ? null : "No batches yet",
      hovermode: "x unified",
      showlegend: traces.length > 1 || id === "lanes",
    });

  chart("load", { title: "batches a second" }, [
    line("finished", "blue", finishedRate),
    line("planned for", "grey", plannedRate, "dot"),
  ]);
  chart("lanes", { title: "% of batches", range: [0, 100] }, lanes.map(area));
  chart("times", { title: "ms" }, [
    line("mean", "blue", (group) => milliseconds(weightedMean(group, "mean"))),
    line("95% under", "orange", (group) => milliseconds(weightedMean(group, "p95"))),
    line("predicted", "grey", (group) => milliseconds(weightedMean(group, "predicted")), "dot"),
  ]);
  chart("failure", { title: "% of the planted error" }, [line("planted error left", "blue", percentLeft)]);
  chart("backlog", { title: "batches" }, [line("waiting", "blue", longestBacklog)]);
}
