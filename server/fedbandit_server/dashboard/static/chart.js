// One chart over time, drawn by plotly. Its script is large, so it is fetched only once the rest of the page is there.

import { clipped, fill, h, swatch } from "./dom.js";

const CONFIG = { displayModeBar: false, responsive: true, showTips: false };
let library = null;

function loadPlotly() {
  library ??= new Promise((resolve, reject) => {
    const script = h("script", { src: "dashboard/plotly.min.js" });
    script.addEventListener("load", () => resolve(window.Plotly));
    script.addEventListener("error", () => {
      library = null;
      script.remove();
      reject();
    });
    document.head.append(script);
  });
  return library;
}

/** Plotly reads tags and entities in a label. */
const asText = (name) => name.replace(/[&<>]/g, (sign) => ({ "&": "&amp;", "<": "&lt;", ">": "&gt;" })[sign]);
const shortened = (name) => ([...name].length > 40 ? `${[...name].slice(0, 39).join("")}…` : name);
const colour = (variable) => getComputedStyle(document.documentElement).getPropertyValue(variable);

export class Chart {
  #content = null;

  constructor(parent, label) {
    this.plot = h("div", { class: "chart", role: "img", "aria-label": label, hidden: true });
    this.blank = h("p", { class: "chart blank" });
    this.legend = h("ul", { class: "legend" });
    parent.append(this.plot, this.blank, this.legend);
    matchMedia("(prefers-color-scheme: dark)").addEventListener("change", () => this.#content && this.#draw());
  }

  clear(reason) {
    this.#content = null;
    [this.plot.hidden, this.blank.hidden] = [true, false];
    fill(this.blank, reason);
    fill(this.legend);
  }

  /** `times` are in seconds, a series is {name, colour, values}, and `axis` holds plotly's settings for the values. */
  show(times, series, axis, stacked = false) {
    if (times.length < 2 || series.every(({ values }) => values.every((value) => value === null))) {
      return this.clear("Nothing to chart yet.");
    }
    this.#content = { times, series, axis, stacked };
    fill(this.legend, series.length > 1 && series.map((line) => h("li", {}, swatch(line.colour), clipped(line.name))));
    this.#draw();
  }

  async #draw() {
    const plotly = await loadPlotly().catch(() => this.clear("The chart script could not be loaded."));
    await new Promise((resolve) => setTimeout(resolve)); // Each chart is a task of its own, so that keys get through.
    if (!plotly || !this.#content) return;
    const { times, series, axis, stacked } = this.#content;
    const x = times.map((time) => new Date(1000 * time));
    [this.plot.hidden, this.blank.hidden] = [false, true];
    await plotly.react(this.plot, series.map((line) => trace(x, line, stacked)), layout(axis, this.plot.clientWidth), CONFIG);
  }
}

function trace(x, { name, values, colour: variable }, stacked) {
  const color = colour(variable);
  const look = stacked ? { stackgroup: "all", fillcolor: `${color}d0`, line: { color, width: 0 } } : { line: { color, width: 2 } };
  return { type: "scatter", mode: "lines", name: asText(shortened(name)), x, y: values, ...look };
}

function layout(axis, width) {
  const shared = { fixedrange: true, automargin: true, zeroline: false, gridcolor: colour("--line") };
  return {
    margin: { l: 8, r: 8, t: 8, b: 8, pad: 4 },
    paper_bgcolor: colour("--card"),
    plot_bgcolor: colour("--card"),
    font: { family: "system-ui, sans-serif", size: 11, color: colour("--quiet") },
    showlegend: false,
    dragmode: false,
    hovermode: "x unified",
    hoverlabel: { namelength: -1, bgcolor: colour("--card"), bordercolor: colour("--line"), font: { color: colour("--text") } },
    xaxis: { ...shared, type: "date", showgrid: false, nticks: width < 480 ? 3 : 6, tickangle: 0, spikethickness: -1, spikecolor: colour("--quiet") },
    yaxis: { ...shared, type: "linear", nticks: 6, ...axis },
  };
}
