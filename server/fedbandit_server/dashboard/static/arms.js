// The arms, the best first, with their intervals on one scale.

import { badge, clipped, fill, find, h, swatch } from "./dom.js";
import { percent, resolving, whole } from "./format.js";
import { Table, numbers } from "./table.js";

const TONES = { winner: "good", leader: "open", served: "plain", retired: "plain" };

export class Arms {
  constructor(colours) {
    this.colours = colours;
    this.table = new Table(find("#arms"), "arms", 10);
  }

  show(status) {
    const arms = ranked(status);
    const leader = arms.find((arm) => arm.name === status.leader);
    const narrowest = arms.reduce((least, arm) => Math.min(least, arm.upper - arm.lower || Infinity), Infinity);
    const format = resolving(narrowest);
    const total = arms.reduce((sum, arm) => sum + arm.count, 0);
    const place = scale(arms);
    const about = leader?.lower == null ? "" : " One that touches the leader's band is not beaten yet.";
    fill(find("#arms p"), `Best first, with 95% intervals.${about}`);
    this.table.show(
      [
        { title: "Arm", cell: (arm) => this.#label(arm) },
        { title: "Estimate", class: "number", cell: (arm) => (arm.estimate === null ? "–" : format(arm.estimate)) },
        { title: "Interval", class: "quiet", cell: (arm) => (arm.lower === null ? "none yet" : `${format(arm.lower)} to ${format(arm.upper)}`) },
        { title: "", class: "range", cell: (arm) => this.#bar(arm, leader, place) },
        numbers("Rewards", (arm) => arm.count, whole, true),
        numbers("Share", (arm) => arm.count, (count) => (total ? percent(count / total) : "–"), true),
      ],
      arms,
    );
  }

  #label({ name, state }) {
    return h("span", { class: "labelled" }, swatch(this.colours.of(name)), clipped(name), state && badge(TONES[state], state));
  }

  #bar(arm, leader, place) {
    const mark = (kind, from, to) => from != null && h("span", { class: kind, style: `--from: ${place(from)}%; --to: ${place(to)}%` });
    return h(
      "span",
      { class: "track", "aria-hidden": "true", style: `--colour: var(${this.colours.of(arm.name)})` },
      mark("band", leader?.lower, leader?.upper),
      mark("span", arm.lower, arm.upper),
      mark("dot", arm.estimate, arm.estimate),
    );
  }
}

/** Arms with no estimate follow the others, and retired ones come last. */
function ranked({ spec, view, intervals, leader, winner }) {
  const states = new Map([...spec.retired.map((name) => [name, "retired"]), [leader, "leader"], [winner, "winner"], [spec.finished, "served"]]);
  const sign = spec.reward.goal === "max" ? -1 : 1;
  const group = (arm) => 2 * (arm.state === "retired") + (arm.estimate === null);
  return spec.arms
    .map((name, i) => {
      const [lower, upper] = intervals[i];
      return { name, estimate: view.estimates[i], count: view.counts[i], lower, upper, state: states.get(name) };
    })
    .sort((a, b) => group(a) - group(b) || sign * (a.estimate - b.estimate));
}

/** From a value to its place, in per cent of a scale that holds every interval. */
function scale(arms) {
  const values = arms.flatMap((arm) => [arm.lower, arm.estimate, arm.upper]).filter((value) => value !== null);
  const [low, high] = [Math.min(...values), Math.max(...values)];
  return (value) => (high > low ? (100 * (value - low)) / (high - low) : 50).toFixed(2);
}
