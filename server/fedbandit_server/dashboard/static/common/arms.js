// What the tables and charts of arms share: their order, their labels, and the bars of their intervals.

import { badge, h, label, swatch } from "./dom.js";

const TONES = { winner: "good", leader: "open", paused: "warn" };
/** A value is off the scale when it lies this many times further out than all the others reach. */
const FAR = 10;

/** Each arm as {name, i, state, playing}: the leader, those in play, the paused and the retired; in each, the best first. */
export function ranked({ spec, estimates: lifetime, recent, leader, winner }) {
  const out = new Map([...(spec.paused ?? []).map((name) => [name, "paused"]), ...spec.retired.map((name) => [name, "retired"])]);
  const states = new Map([...out, [leader, "leader"], [winner, "winner"], [spec.finished, "served"]]);
  const [estimates, sign] = [recent?.estimates ?? lifetime, spec.reward.goal === "max" ? -1 : 1];
  const group = ({ name, i }) => (name === leader ? -1 : ({ paused: 2, retired: 4 }[out.get(name)] ?? 0) + (estimates[i] === null));
  return spec.arms
    .map((name, i) => ({ name, i, state: states.get(name), playing: !out.has(name) }))
    .sort((a, b) => group(a) - group(b) || sign * (estimates[a.i] - estimates[b.i]));
}

/** What the shares are parts of. */
export const sharedOut = (spec) => (spec.privacy ? "all rewards released so far" : "the recent decisions");

/** `colour` is that of its line, and `mark` stands in for the dot in that colour. */
export const armLabel = ({ name, state }, colour, mark = colour && swatch(colour)) =>
  h("span", { class: "labelled" }, mark, label(name), state && badge(TONES[state] ?? "plain", state));

/**
 * A column that draws each row's {low, value, high} on one scale, with a line at `line` if that is a number. The scale
 * leaves out rows so far from the first that the others would merge, and an arrow points to them.
 */
export function bars(rows, colours, line = null) {
  const [least, most] = reach(rows, line);
  const place = (value) => (most > least ? Math.max(0, Math.min(100, (100 * (value - least)) / (most - least))) : 50).toFixed(2);
  const mark = (kind, from, to) => from != null && to != null && h("span", { class: kind, style: `--from: ${place(from)}%; --to: ${place(to)}%` });
  const cell = ({ name, low, value, high }) =>
    h(
      "span",
      { class: "track", "aria-hidden": "true", style: `--colour: var(${colours.of(name)})` },
      mark("line", line, line),
      mark("span", low, high),
      mark(value > most ? "dot beyond above" : value < least ? "dot beyond below" : "dot", value, value),
    );
  return { title: "", class: "range wide", cell };
}

function reach(rows, line) {
  const known = rows.filter((row) => row.value !== null);
  const distance = (row) => Math.abs(row.value - (line ?? known[0].value));
  let [least, most] = [line ?? Infinity, line ?? -Infinity];
  for (const [i, row] of known.toSorted((a, b) => distance(a) - distance(b)).entries()) {
    if (i >= 2 && most > least && distance(row) > FAR * (most - least)) break;
    [least, most] = [Math.min(least, row.low ?? row.value), Math.max(most, row.high ?? row.value)];
  }
  return [least, most];
}
