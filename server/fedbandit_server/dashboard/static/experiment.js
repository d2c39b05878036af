// One experiment's page: it fetches the documents and hands them to the page's parts.

import { Agents, MOST_AGENTS } from "./agents.js";
import { read } from "./api.js";
import { Arms } from "./arms.js";
import { Colours, MOST_COLOURS } from "./colours.js";
import { HistoryCharts } from "./history.js";
import { fill, find } from "./dom.js";
import { Sites } from "./sites.js";
import { showTotals } from "./totals.js";
import { showVerdict } from "./verdict.js";

/** Whether the arms' table and the heat map each fit half the page. */
const fitsHalf = (arms) => arms.length <= 6 && arms.every((arm) => arm.length <= 14);

export class ExperimentPage {
  #id = null;
  #version = null;

  /** `refresh` asks for an update now. */
  constructor(refresh) {
    this.colours = new Colours();
    this.arms = new Arms(this.colours);
    this.sites = new Sites(refresh);
    this.charts = new HistoryCharts(this.colours);
    this.agents = new Agents();
  }

  /** `reveal` is called as soon as the verdict and the tables are there. */
  async update(name, signal, reveal) {
    const status = await read(signal, [name], { agents: MOST_AGENTS });
    if (status.id !== this.#id) {
      for (const part of [this.colours, this.arms.table, this.sites, this.charts, this.agents.table]) part.reset();
      [this.#id, this.#version] = [status.id, null];
    }
    fill(find("#experiment h1"), name);
    showVerdict(status);
    showTotals(status);
    this.arms.show(status);
    this.agents.show(status);
    find("#comparison").classList.toggle("stacked", !fitsHalf(status.spec.arms));
    const reported = status.traffic.syncs > 0;
    for (const part of document.querySelectorAll("#sites, .history")) part.hidden = !reported;
    reveal();

    const query = this.sites.query();
    const version = [status.traffic.syncs, status.spec.revision, query.offset].join();
    if (!reported || version === this.#version) return;
    const [history, sites] = await Promise.all([
      read(signal, [name, "history"], { arms: MOST_COLOURS }),
      read(signal, [name, "sites"], query),
    ]);
    this.#version = version;
    this.colours.assign(history.arms);
    this.arms.show(status);
    this.sites.show(status, sites);
    this.charts.show(status, history);
  }
}
