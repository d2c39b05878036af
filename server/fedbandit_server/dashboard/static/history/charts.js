// The experiment's history: what each chart shows.

import { ranked, sharedOut } from "../common/arms.js";
import { MOST_COLOURS, REST } from "../common/colours.js";
import { fill, find } from "../common/dom.js";
import { whole } from "../common/format.js";
import { allocation } from "./allocation.js";
import { Chart } from "./chart.js";
import { estimateAxis } from "./scale.js";

const CHARTS = {
  recent: "Each arm's recent estimate over time",
  estimates: "Each arm's estimate over time",
  allocation: "Each arm's share over time",
  bytes: "Bytes up and down over time",
  syncs: "Syncs over time",
};

export class HistoryCharts {
  /** The arms that the reader has asked for, besides the best. */
  added = [];

  constructor(colours, refresh) {
    [this.colours, this.refresh] = [colours, refresh];
    this.charts = Object.fromEntries(Object.entries(CHARTS).map(([id, description]) => [id, new Chart(find(`#${id}`), description)]));
  }

  reset() {
    this.added = [];
    find("#recent").hidden = true;
    for (const chart of Object.values(this.charts)) chart.reset();
  }

  clear() {
    for (const chart of Object.values(this.charts)) chart.clear("Loading…");
  }

  /** One place stays the leader's. */
  add(arm) {
    this.added = [...this.added.filter((each) => each !== arm), arm].slice(1 - MOST_COLOURS);
    this.refresh();
  }

  show(status, history, revisions, period) {
    const { spec, recent } = status;
    const until = period.until ? status.period.until ?? -Infinity : Infinity;
    const points = history.points.filter(({ time }) => time >= (status.period?.since ?? -Infinity) && time <= until);
    const frame = frameOf(points, revisions, until);
    const arms = ranked(status)
      .filter(({ name }) => history.arms.includes(name))
      .map(({ name, state, playing }) => ({ name, column: history.arms.indexOf(name), colour: this.colours.of(name), faded: !playing, note: !playing && state }));
    const some = arms.length < spec.arms.length && ` ${arms.length} of ${whole(spec.arms.length)} arms; add another with its + in Arms.`;

    const estimates = (id, key, words) => {
      const of = (name, { column }) => points.map((point) => point[name]?.[column] ?? null);
      const series = arms.map((arm) => ({ ...arm, values: of(key, arm), counts: of("counts", arm) }));
      const axis = (shown) => {
        const settings = estimateAxis(shown, spec.reward.kind);
        fill(find(`#${id} p`), words, settings.type === "log" && " The scale is logarithmic.", some, " Press a name to hide its line.");
        return settings;
      };
      fill(find(`#${id} p`), words);
      this.charts[id].show({ ...frame, series, axis });
    };
    find("#recent").hidden = !recent;
    fill(find("#estimates h2"), recent ? "Lifetime estimates" : "Estimates");
    if (recent) estimates("recent", "recent", "Each arm's value as the agents saw it, with old rewards fading.");
    estimates("estimates", "estimates", "Each arm's value, as it was known at the time.");
    this.#showAllocation(spec, points, frame, arms, some);
    this.#showTraffic(points, frame);
  }

  #showAllocation(spec, points, frame, arms, some) {
    const rows = allocation(points, spec.sync.interval);
    const series = arms.map((arm) => ({ ...arm, values: rows.map((row) => row?.[arm.column] ?? 0) }));
    const rest = (row) => (row?.length ? Math.max(0, 1 - row.reduce((sum, share) => sum + share, 0)) : 0);
    if (some) series.push({ key: "", name: "other arms", colour: REST, values: rows.map(rest) });
    fill(find("#allocation p"), `Each arm's share of ${sharedOut(spec)}.`, rows.includes(null) && " A gap is a pause in traffic.");
    const axis = () => ({ type: "linear", range: [0, 1], tickformat: ".0%", hoverformat: ".1%" });
    this.charts.allocation.show({ ...frame, series, axis, stacked: true });
  }

  #showTraffic(points, frame) {
    const total = (name, key, colour) => ({ name, colour, values: points.map((point) => point[key]) });
    const rising = (formats) => () => ({ type: "linear", rangemode: "tozero", tickformat: "~s", ...formats });
    const series = [total("up", "bytes_up", "--accent"), total("down", "bytes_down", "--quiet")];
    this.charts.bytes.show({ ...frame, series, axis: rising({ ticksuffix: "B", hoverformat: ".4~s" }) });
    this.charts.syncs.show({ ...frame, series: [total("syncs", "syncs", "--accent")], axis: rising({ hoverformat: ",d" }) });
  }
}

/** What all the charts share. They reach a little past the last point or revision, so that either can be seen. */
function frameOf(points, revisions, until) {
  const times = points.map((point) => point.time);
  const marks = revisions.filter(({ time }) => time >= times[0] && time <= until);
  const end = Math.max(times.at(-1), marks.at(-1)?.time ?? 0);
  return { times, marks, span: [times[0], end + (end - times[0]) / 100] };
}
