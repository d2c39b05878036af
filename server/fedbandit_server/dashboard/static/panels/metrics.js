// The metrics that are watched besides the reward, a card each, with their guardrails.

import { armLabel, bars, ranked } from "../common/arms.js";
import { differenceFormats, liftColumn, reading } from "../common/differences.js";
import { badge, find, h } from "../common/dom.js";
import { named, rewardFormats, whole } from "../common/format.js";
import { Table, numbers } from "../common/table.js";

export class Metrics {
  #tables = new Map();

  constructor(colours) {
    this.colours = colours;
  }

  reset() {
    this.#tables.clear();
    find("#metrics").replaceChildren();
  }

  show(status) {
    for (const [name, metric] of Object.entries(status.metrics ?? {})) this.#showOne(status, name, metric);
  }

  #showOne(status, name, { goal, limit, counts, means, intervals, breached, comparisons }) {
    const compared = new Map(comparisons.map((each) => [each.arm, each]));
    const rows = ranked(status).map((arm) => ({ ...arm, relative: compared.get(arm.name)?.relative, value: means[arm.i], low: intervals[arm.i]?.[0], high: intervals[arm.i]?.[1] }));
    const ends = rows.map(({ low, high }) => [low, high]);
    const format = rewardFormats(status.spec.metrics?.[name]?.kind, ends, ends.flat().map((end) => [end, limit]), means.filter(Boolean));
    const past = new Set(breached);
    const guardrail = ({ name: arm, low, high }) => {
      if (past.has(arm)) return badge("bad", "past the limit");
      return low != null && high != null && (goal === "max" ? low >= limit : high <= limit) ? badge("good", "within") : badge("plain", "not known yet");
    };
    const signed = differenceFormats(status.spec.metrics[name].kind, comparisons);
    const difference = ({ name: arm }) => {
      const each = compared.get(arm);
      const interval = each?.low != null && h("span", { class: "quiet" }, ` (${signed.differences(each.low, each.high)}) `);
      return each ? [signed.difference(each.difference), interval || " ", badge(...reading(goal, each))] : "–";
    };
    this.#table(name).show(
      [
        { title: "Arm", cell: (arm) => armLabel(arm, this.colours.of(arm.name)) },
        numbers("Mean", (arm) => arm.value, format.estimate),
        { title: "Interval", class: "quiet double", cell: (arm) => format.interval(arm.low, arm.high) },
        bars(rows, this.colours, limit),
        rows.some((arm) => arm.relative) && liftColumn,
        comparisons.length > 0 && { title: "Difference", class: "double", cell: difference },
        numbers("Observed", ({ i }) => counts[i], whole),
        limit !== null && { title: "Guardrail", class: "double", cell: guardrail },
      ],
      rows.sort((a, b) => past.has(b.name) - past.has(a.name)),
      {
        about: [
          `${goal === "max" ? "Higher" : "Lower"} is better.`,
          comparisons.length > 0 && `Differences are from ${named(comparisons[0].against)}.`,
          limit === null ? "It is watched, and steers nothing." : `The line is the limit: at ${goal === "max" ? "least" : "most"} ${format.setting(limit)}.`,
        ],
      },
    );
  }

  #table(name) {
    if (!this.#tables.has(name)) {
      const card = h("section", { class: "card" }, h("h2", {}, "Metric: ", h("span", { class: "name" }, name)), h("p", { class: "quiet" }));
      find("#metrics").append(card);
      this.#tables.set(name, new Table(card, "arms", 10));
    }
    return this.#tables.get(name);
  }
}
