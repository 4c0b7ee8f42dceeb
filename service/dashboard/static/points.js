// Sums and means over the points of the service's timeline. A point covers one second.

export const sum = (numbers) => numbers.reduce((total, number) => total + number, 0);

export const batchesIn = (point) => sum(Object.values(point.lanes));

/** The mean of a field over some points, weighted by their batches; null if none has it. */
export function weightedMean(points, field) {
  const known = points.filter((point) => point[field] != null);
  const batches = sum(known.map(batchesIn));
  if (!batches) return null;
  return sum(known.map((point) => point[field] * batchesIn(point))) / batches;
}

export function batchesByLane(points) {
  const lanes = {};
  for (const point of points) {
    for (const [lane, batches] of Object.entries(point.lanes)) {
      lanes[lane] = (lanes[lane] ?? 0) + batches;
    }
  }
  return lanes;
}
