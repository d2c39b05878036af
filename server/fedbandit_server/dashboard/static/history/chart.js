// One chart over time, with a legend that hides lines, and zoom by dragging.

import { badge, fill, h, label, onPress, swatch } from "../common/dom.js";
import { shortened } from "../common/format.js";
import { CONFIG, date, layout, loadPlotly, trace } from "./plotly.js";

/** Milliseconds before a chart script that failed to load is tried again. */
const RETRY = 2000;

export class Chart {
  #content = null;
  #hidden = new Set();
  /** The ranges that the reader has dragged out, by axis. They outlast updates. */
  #zoom = {};
  #retry;
  #listening = false;

  constructor(parent, description) {
    this.plot = h("div", { class: "chart", role: "img", "aria-label": description, hidden: true });
    this.blank = h("p", { class: "chart blank" });
    this.legend = h("div", { class: "legend" });
    this.unzoom = h("button", { type: "button", class: "unzoom", hidden: true }, "Reset zoom");
    parent.append(this.unzoom, this.plot, this.blank, this.legend);
    onPress(this.legend, "button", ({ dataset: { key } }) => {
      if (!this.#hidden.delete(key)) this.#hidden.add(key);
      delete this.#zoom.yaxis;
      this.#draw();
    });
    this.unzoom.addEventListener("click", () => this.zoomOut());
    matchMedia("(prefers-color-scheme: dark)").addEventListener("change", () => this.#draw());
  }

  reset() {
    this.#hidden.clear();
    this.clear("Loading…");
  }

  zoomOut() {
    this.#zoom = {};
    this.#draw();
  }

  /**
   * `times` are in seconds, `span` is the first and last time to show, and a series is {key, name, colour, values, note}.
   * `axis` gives plotly's settings for the values of the series that are not hidden.
   */
  show({ times, series, span, marks, axis, stacked = false }) {
    if (times.length < 2 || series.every(({ values }) => values.every((value) => value === null))) {
      return this.clear("Nothing to chart yet.");
    }
    const short = shortened(series.map((line) => line.name));
    this.#content = { times, span, marks, axis, stacked, series: series.map((line, i) => ({ key: line.name, ...line, short: short[i] })) };
    this.#draw();
  }

  clear(reason) {
    [this.#content, this.#zoom] = [null, {}];
    this.#showInstead(reason);
  }

  #showInstead(reason) {
    [this.plot.hidden, this.unzoom.hidden, this.blank.hidden] = [true, true, false];
    fill(this.blank, reason);
    fill(this.legend);
  }

  async #draw() {
    clearTimeout(this.#retry);
    if (!this.#content) return;
    const plotly = await loadPlotly().catch(() => null);
    await new Promise((resolve) => setTimeout(resolve)); // Each chart is a task of its own, so that keys get through.
    if (!this.#content) return;
    if (!plotly) {
      clearTimeout(this.#retry);
      this.#retry = setTimeout(() => this.#draw(), RETRY);
      return this.#showInstead("The chart script could not be loaded. Trying again…");
    }
    const { times, series, span, marks, axis, stacked } = this.#content;
    const [x, shown] = [times.map(date), series.filter((line) => !this.#hidden.has(line.key))];
    const values = axis(shown);
    if (values.type !== this.plot.layout?.yaxis.type) delete this.#zoom.yaxis;
    [this.plot.hidden, this.blank.hidden, this.unzoom.hidden] = [false, true, !Object.keys(this.#zoom).length];
    fill(this.legend, series.length > 1 && series.map((line) => this.#entry(line)));
    const settings = layout({ range: span.map(date), ...this.#zoom.xaxis }, { ...values, ...this.#zoom.yaxis }, marks, this.plot.clientWidth);
    await plotly.react(this.plot, shown.map((line) => trace(x, line, stacked)), settings, CONFIG);
    if (!this.#listening) this.plot.on("plotly_relayout", (change) => this.#zoomed(change));
    this.#listening = true;
  }

  #entry({ key, name, colour, note }) {
    const attributes = { type: "button", "data-key": key, "aria-pressed": String(!this.#hidden.has(key)), title: "Hide or show" };
    return h("button", attributes, swatch(colour), label(name), note && badge("plain", note));
  }

  #zoomed(change) {
    for (const axis of ["xaxis", "yaxis"].filter((each) => `${each}.range[0]` in change)) {
      this.#zoom[axis] = { range: [change[`${axis}.range[0]`], change[`${axis}.range[1]`]] };
      this.unzoom.hidden = false;
    }
  }
}
