// One experiment's page: it fetches the documents and hands them to the page's panels.

import { read } from "./api.js";
import { Colours, MOST_COLOURS } from "./common/colours.js";
import { fill, find } from "./common/dom.js";
import { HistoryCharts } from "./history/charts.js";
import { Events } from "./history/events.js";
import { Period } from "./history/period.js";
import { Points } from "./history/points.js";
import { Revisions } from "./history/revisions.js";
import { Agents } from "./panels/agents.js";
import { Arms } from "./panels/arms.js";
import { Context } from "./panels/context.js";
import { Control } from "./panels/control.js";
import { Delivery } from "./panels/delivery.js";
import { Groups } from "./panels/groups.js";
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
    this.events = new Events();
    this.points = new Points();
    this.panels = [this.arms, this.period, this.agents, new Control(this.colours), new Metrics(this.colours), new Groups(), new Delivery(), new Context()];
  }

  choose(period) {
    this.period.choose(period);
    this.charts.clear();
    delete this.#fetched.history;
  }

  /** Leave nothing of the last experiment on the page. */
  reset() {
    for (const part of [this.colours, this.charts, this.points, this.sites, this.revisions, this.events, ...this.panels]) part.reset();
    for (const part of document.querySelectorAll("#verdict, #totals, #notices, #facts, #experiment h1, #control h2, #gain, #context-gain")) fill(part);
    [this.#id, this.#fetched] = [null, {}];
  }

  /** `reveal` is called as soon as the verdict and the tables are there. */
  async update(name, period, signal, reveal) {
    const status = await this.agents.completed((agents) => read(signal, [name], { agents, ...period }));
    // While the recent figures cover all rewards, they say nothing new.
    if (status.recent?.counts.every((count, i) => count >= status.view.counts[i] - 0.01)) status.recent = null;
    if (status.id !== this.#id) this.reset();
    this.#id = status.id;
    fill(find("#experiment h1"), name);
    showVerdict(status);
    showTotals(status);
    this.#showPanels(status);
    find("#comparison").classList.toggle("stacked", !fitBeside(status));
    const { traffic, spec } = status;
    for (const part of document.querySelectorAll("#sites, #chooser, .history")) part.hidden = !traffic.syncs;
    reveal();

    // After a backup has been restored, a revision's number may stand for another. Its event tells them apart.
    const steering = [spec.revision, status.last_event];
    const news = [traffic.syncs, status.last_report, steering];
    const fetchIfNew = (part, query, causes, fetch = () => read(signal, [name, part], query)) => this.#fetchIfNew(part, [query, causes], fetch);
    const charted = { arms: MOST_COLOURS, arm: this.charts.added };
    const search = this.agents.query(status);
    const [revisions, events, history, sites, found] = await Promise.all([
      fetchIfNew("revisions", {}, steering),
      fetchIfNew("events", {}, steering),
      traffic.syncs && fetchIfNew("history", charted, [news, period, status.period?.since], () => this.points.fetch(signal, name, charted, steering)),
      traffic.syncs && fetchIfNew("sites", this.sites.query(), [status.view, status.intervals, steering]),
      search && read(signal, [name], search),
    ]);
    signal.throwIfAborted();
    for (const each of [revisions, events, history, sites]) Object.assign(this.#fetched, each?.fetched);
    if (revisions) this.revisions.show(revisions.document);
    if (events) this.events.show(events.document);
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

  async #fetchIfNew(part, causes, fetch) {
    const version = JSON.stringify(causes);
    if (version === this.#fetched[part]) return null;
    return { document: await fetch(), fetched: { [part]: version } };
  }
}
