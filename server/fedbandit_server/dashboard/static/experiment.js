// One experiment's page: it fetches the documents and hands them to the page's panels.

import { read } from "./api.js";
import { Colours, MOST_COLOURS } from "./common/colours.js";
import { fill, find } from "./common/dom.js";
import { HistoryCharts } from "./history/charts.js";
import { Period } from "./history/period.js";
import { Revisions } from "./history/revisions.js";
import { Agents, MOST_AGENTS } from "./panels/agents.js";
import { Arms } from "./panels/arms.js";
import { Context } from "./panels/context.js";
import { Control } from "./panels/control.js";
import { Metrics } from "./panels/metrics.js";
import { Sites } from "./panels/sites.js";
import { showTotals } from "./panels/totals.js";
import { showVerdict } from "./panels/verdict.js";

/** Whether the arms' table and the heat map fit side by side. */
const fitBeside = ({ spec, recent }) => spec.arms.length <= 6 && spec.arms.every((arm) => arm.length <= 14) && !recent;

export class ExperimentPage {
  #id = null;
  /** For each further document, what it depended on when it was last fetched. */
  #fetched = {};

  /** `refresh` asks for an update now. */
  constructor(refresh) {
    this.colours = new Colours();
    this.charts = new HistoryCharts(this.colours, refresh);
    this.arms = new Arms(this.colours, (arm) => this.charts.add(arm));
    this.period = new Period();
    this.agents = new Agents(refresh);
    this.sites = new Sites(refresh);
    this.revisions = new Revisions();
    this.panels = [this.arms, this.period, this.agents, new Control(this.colours), new Metrics(this.colours), new Context()];
  }

  choose(period) {
    this.period.choose(period);
  }

  /** `reveal` is called as soon as the verdict and the tables are there. */
  async update(name, period, signal, reveal) {
    const status = await read(signal, [name], { agents: MOST_AGENTS, ...period });
    // While the recent figures cover all rewards, they say nothing new.
    if (status.recent?.counts.every((count, i) => count >= status.view.counts[i] - 0.01)) status.recent = null;
    if (status.id !== this.#id) {
      for (const part of [this.colours, this.charts, this.sites, this.revisions, ...this.panels]) part.reset();
      [this.#id, this.#fetched] = [status.id, {}];
    }
    fill(find("#experiment h1"), name);
    showVerdict(status);
    showTotals(status);
    this.#showPanels(status);
    find("#comparison").classList.toggle("stacked", !fitBeside(status));
    const { traffic, spec } = status;
    for (const part of document.querySelectorAll("#sites, #chooser, .history")) part.hidden = !traffic.syncs;
    reveal();

    const news = [traffic.syncs, spec.revision];
    const fetchIfNew = (part, query, causes) => this.#fetchIfNew(signal, [name, part], query, causes);
    const search = this.agents.query(status);
    const [revisions, history, sites, found] = await Promise.all([
      spec.revision > 1 && fetchIfNew("revisions", {}, [spec.revision]),
      traffic.syncs && fetchIfNew("history", { arms: MOST_COLOURS, arm: this.charts.added }, [news, period, status.period?.since]),
      traffic.syncs && fetchIfNew("sites", this.sites.query(), news),
      search && read(signal, [name], search),
    ]);
    signal.throwIfAborted();
    for (const each of [revisions, history, sites]) Object.assign(this.#fetched, each?.fetched);
    if (revisions) this.revisions.show(revisions.document);
    if (sites) this.sites.show(status, sites.document);
    if (found) this.agents.showFound(search.find, found);
    if (history) {
      this.colours.assign(history.document.arms);
      this.#showPanels(status);
      this.charts.show(status, history.document, this.revisions.marks, period);
    }
  }

  #showPanels(status) {
    for (const panel of this.panels) panel.show(status);
  }

  async #fetchIfNew(signal, [name, part], query, causes) {
    const version = JSON.stringify([query, causes]);
    if (version === this.#fetched[part]) return null;
    return { document: await read(signal, [name, part], query), fetched: { [part]: version } };
  }
}
