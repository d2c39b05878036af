// The arms' shares at each point of the history, as they are to be drawn.

/** As for an absent agent: this many sync intervals with no decision leave a gap in the chart. */
const MISSED_INTERVALS = 3;
/** A site's rate comes from its last two reports, so a pause shows in it for up to this many intervals. */
const UNSETTLED_INTERVALS = 2;

/** For each point its shares, which hold until the next; or null, if traffic paused in between. */
export function allocation(points, syncInterval) {
  const interval = Math.max(syncInterval, MISSED_INTERVALS * usualWait(points));
  const pauses = pausesIn(points, interval);
  const near = UNSETTLED_INTERVALS * interval;
  const unsettled = points.map(({ time }) => pauses.some(({ from, to }) => time > from - near && time < to + near));
  const stretch = points.map(({ time }) => pauses.filter(({ to }) => to <= time).length);
  return points.map((point, i) => {
    if (pauses.some(({ from, to }) => to - from > MISSED_INTERVALS * interval && from <= point.time && point.time < to)) return null;
    if (!unsettled[i] || i === points.length - 1) return sharesAt(point);
    // Sites tell of a pause one after another, which would read as traffic that moves between them.
    const settled = points.filter((other, j) => !unsettled[j] && stretch[j] === stretch[i] && other.rewards > 0);
    return sharesAt(settled.findLast(({ time }) => time < point.time) ?? settled[0] ?? point);
  });
}

/** The median time between two points that brought decisions. With little traffic, that is no pause. */
function usualWait(points) {
  const times = points.filter((point, i) => point.decisions !== points[i - 1]?.decisions).map((point) => point.time);
  const waits = times.slice(1).map((time, i) => time - times[i]).sort((a, b) => a - b);
  return waits[Math.floor((waits.length - 1) / 2)] ?? 0;
}

const sharesAt = ({ shares, rewards }) => (rewards ? shares : []);

/** Each {from, to}: a time in which syncs brought no decision for an interval or more, or in which nobody synced. */
function pausesIn(points, interval) {
  const pauses = [];
  let start = points[0];
  points.slice(1).forEach((point, i) => {
    const before = points[i];
    if (point.decisions !== before.decisions) {
      const silent = point.time - before.time > MISSED_INTERVALS * interval * Math.max(1, point.syncs - before.syncs);
      pauses.push({ from: start.time, to: silent ? point.time : before.time, decisions: start.decisions });
      start = point;
    } else if (point === points.at(-1)) pauses.push({ from: start.time, to: point.time, decisions: start.decisions });
  });
  return pauses.filter(({ from, to, decisions }) => decisions > 0 && to - from >= interval);
}
