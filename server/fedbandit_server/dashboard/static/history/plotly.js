// Plotly's script, which is large and so is fetched only once the rest of the page is there, and what it is given.

import { h } from "../common/dom.js";

export const CONFIG = { displayModeBar: false, responsive: true, showTips: false, doubleClick: false, showAxisDragHandles: false };
const MOST_MARKS = 30;
let library = null;

/** After a failure, the next call tries again. */
export function loadPlotly() {
  library ??= new Promise((resolve, reject) => {
    const script = h("script", { src: "dashboard/plotly.min.js" });
    const failed = () => {
      library = null;
      script.remove();
      reject();
    };
    script.addEventListener("load", () => (window.Plotly ? resolve(window.Plotly) : failed()));
    script.addEventListener("error", failed);
    document.head.append(script);
  });
  return library;
}

const colour = (variable) => getComputedStyle(document.documentElement).getPropertyValue(variable);
export const date = (seconds) => new Date(1000 * seconds);

/** Plotly reads tags and entities in a label, and does not wrap one. */
const asText = (text, width) =>
  text
    .match(new RegExp(`.{1,${width}}(?=\\s|$)|.{1,${width}}`, "gsu"))
    .map((line) => line.replace(/[&<>]/g, (sign) => ({ "&": "&amp;", "<": "&lt;", ">": "&gt;" })[sign]))
    .join("<br>");

/** A value holds until the next is known: a slope would show a change where there was only a silence. */
export function trace(x, { short, values, colour: variable, faded }, stacked) {
  const color = colour(variable);
  const line = { color, shape: "hv", width: stacked ? 0 : 2, dash: faded && !stacked ? "dot" : "solid" };
  const area = stacked && { stackgroup: "all", fillcolor: `${color}d0` };
  return { type: "scatter", mode: "lines", name: asText(short, 30), x, y: values, line, ...area };
}

/** `xaxis` and `yaxis` are plotly's settings for the times and the values. A mark is {key, name, time}. */
export function layout(xaxis, yaxis, marks, width) {
  const shared = { automargin: true, zeroline: false, gridcolor: colour("--line") };
  const latest = marks.slice(-MOST_MARKS).map((mark) => ({ ...mark, x: date(mark.time) }));
  return {
    margin: { l: 8, r: 8, t: marks.length ? 20 : 8, b: 8, pad: 4 },
    paper_bgcolor: colour("--card"),
    plot_bgcolor: colour("--card"),
    font: { family: "system-ui, sans-serif", size: 11, color: colour("--quiet") },
    showlegend: false,
    // On a touch screen, a drag must scroll the page.
    dragmode: matchMedia("(pointer: coarse)").matches ? false : "zoom",
    hovermode: "x unified",
    hoverdistance: -1,
    hoverlabel: { namelength: -1, bgcolor: colour("--card"), bordercolor: colour("--line"), font: { color: colour("--text") } },
    xaxis: { ...shared, type: "date", showgrid: false, nticks: width < 480 ? 3 : 6, tickangle: 0, spikethickness: -1, spikecolor: colour("--quiet"), ...xaxis },
    yaxis: { ...shared, type: "linear", nticks: 6, ...yaxis },
    shapes: latest.map(({ x }) => ({ type: "line", x0: x, x1: x, yref: "paper", y0: 0, y1: 1, line: { color: colour("--text"), width: 1, dash: "dot" } })),
    annotations: latest.map(({ x, key, name }) => ({ x, yref: "paper", y: 1, yanchor: "bottom", showarrow: false, text: key, hovertext: asText(name, 40) })),
  };
}
