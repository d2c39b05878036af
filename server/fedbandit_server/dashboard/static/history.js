// The experiment's history: what the four charts show.

import { Chart } from "./chart.js";
import { REST } from "./colours.js";
import { fill, find } from "./dom.js";
import { whole } from "./format.js";

/** Allocation is taken over at most this many stretches, as one sync's rewards come from one site. */
const STRETCHES = 40;

export class HistoryCharts {
  constructor(colours) {
    this.colours = colours;
    this.charts = {
      estimates: new Chart(find("#estimates"), "Each arm's estimate over time"),
      allocation: new Chart(find("#allocation"), "Each arm's share of new rewards over time"),
      bytes: new Chart(find("#bytes"), "Bytes up and down over time"),
      syncs: new Chart(find("#syncs"), "Syncs over time"),
    };
  }

  reset() {
    for (const chart of Object.values(this.charts)) chart.clear("Loading…");
  }

  show({ spec }, { arms, points }) {
    const some = arms.length < spec.arms.length;
    const which = some ? `The best ${arms.length} of ${whole(spec.arms.length)} arms.` : "Each arm's value, as it was known at the time.";
    fill(find("#estimates p"), which);
    const times = points.map((point) => point.time);
    const named = arms.map((name) => ({ name, colour: this.colours.of(name) }));
    const estimates = named.map((arm, i) => ({ ...arm, values: points.map((point) => point.estimates[i]) }));
    const total = (name, key, colour) => ({ name, colour, values: points.map((point) => point[key]) });
    const rising = { rangemode: "tozero", tickformat: "~s" };

    this.charts.estimates.show(times, estimates, { range: settledRange(estimates), hoverformat: ",.5~r" });
    this.charts.allocation.show(...allocation(points, named, some), { range: [0, 1], tickformat: ".0%", hoverformat: ".1%" }, true);
    this.charts.bytes.show(times, [total("up", "bytes_up", "--accent"), total("down", "bytes_down", "--quiet")], {
      ...rising,
      ticksuffix: "B",
      hoverformat: ".4~s",
    });
    this.charts.syncs.show(times, [total("syncs", "syncs", "--accent")], { ...rising, hoverformat: ",d" });
  }
}

/** A range that leaves out the swings of the first few rewards, which would flatten all that follows. */
function settledRange(series) {
  const values = series.flatMap(({ values }) => values.slice(Math.floor(values.length / 8))).filter((value) => value !== null);
  const [low, high] = [Math.min(...values), Math.max(...values)];
  return high > low ? [low - (high - low) / 6, high + (high - low) / 6] : undefined;
}

/** Each arm's share of the rewards that came in each stretch, which holds from the stretch's start to its end. */
function allocation(points, arms, withRest) {
  const series = [...arms, ...(withRest ? [{ name: "other arms", colour: REST }] : [])].map((arm) => ({ ...arm, values: [] }));
  const times = [];
  const counts = (point) => [...point.counts, point.rewards - point.counts.reduce((sum, count) => sum + count, 0)];
  const stride = Math.ceil(points.length / STRETCHES);
  const edges = points.filter((_, i) => i % stride === 0 || i === points.length - 1);
  edges.slice(1).forEach((end, i) => {
    const [before, after] = [counts(edges[i]), counts(end)];
    const gains = series.map((_, arm) => Math.max(0, after[arm] - before[arm])); // counts fall when an agent is removed
    const gained = gains.reduce((sum, gain) => sum + gain, 0);
    if (!gained) return;
    const ends = times.length ? [end.time] : [edges[i].time, end.time];
    times.push(...ends);
    series.forEach(({ values }, arm) => values.push(...ends.map(() => gains[arm] / gained)));
  });
  return [times, series];
}
