// The arms, the leader first, with their intervals on one scale.

import { armLabel, bars, ranked, sharedOut } from "../common/arms.js";
import { badge, find, h, onPress, swatch } from "../common/dom.js";
import { confidence, formatsOf, share, whole } from "../common/format.js";
import { Table, numbers } from "../common/table.js";

export class Arms {
  table = new Table(find("#arms"), "arms", 10);

  /** `chart` is called with an arm that the reader wants in the charts. */
  constructor(colours, chart) {
    this.colours = colours;
    onPress(find("#arms"), "button.add", (button) => chart(button.closest("tr").dataset.key));
  }

  reset() {
    this.table.reset();
  }

  show(status) {
    const { spec, view, recent, shares, estimates, intervals } = status;
    const arms = ranked(status).map((arm) => ({ ...arm, value: estimates[arm.i], low: intervals[arm.i][0], high: intervals[arm.i][1] }));
    const format = formatsOf(status);
    const [binary, beaten, shared] = [spec.reward.kind === "binary", beatenArms(status), shares.some(Boolean)];
    const ones = ({ i }) => view.counts[i] * view.pooled_means[i];
    this.table.show(
      [
        { title: "Arm", cell: (arm) => this.#label(arm, beaten, status) },
        recent && numbers("Recent", ({ i }) => recent.estimates[i], format.estimate),
        numbers(recent ? "Lifetime" : binary ? "Rate" : "Estimate", (arm) => arm.value, format.estimate),
        { title: recent ? "Lifetime interval" : "Interval", class: "quiet double", cell: (arm) => format.interval(arm.low, arm.high) },
        bars(arms, this.colours),
        numbers("Observed", ({ i }) => view.counts[i], whole),
        binary && !spec.privacy && numbers(spec.reward.goal === "max" ? "Successes" : "Failures", ones, whole),
        numbers("Share", ({ i }) => (shared ? shares[i] : null), share),
      ],
      arms,
      {
        order: arms.every((arm) => arm.playing) ? "Best first." : "Arms in play first, and the best of those first.",
        about: [
          `${confidence(spec)} intervals. Share is of ${sharedOut(spec)}.`,
          recent && "Recent weighs new rewards most.",
          status.estimates_note,
          beaten.size > 0 && "Arms are beaten pair by pair, so their intervals may overlap.",
          spec.privacy && `Each site adds noise to its rewards (ε = ${spec.privacy.epsilon}), so these are not the exact means.`,
        ],
      },
    );
  }

  #label(arm, beaten, { spec, traffic }) {
    const charted = this.colours.has(arm.name) || !traffic.syncs || !spec.arms.some((name) => this.colours.has(name));
    const words = `Add ${arm.name} to the charts`;
    const mark = charted ? swatch(this.colours.of(arm.name)) : h("button", { type: "button", class: "add", title: words, "aria-label": words });
    const element = armLabel({ ...arm, state: arm.state ?? (beaten.has(arm.name) && "beaten") }, null, mark);
    if (arm.name === spec.verdict?.control) element.append(badge("plain", "control"));
    return element;
  }
}

/** The arms that are surely worse than the leader, where the comparisons are with it. */
function beatenArms({ spec, leader, comparisons }) {
  const worse = ({ low, high }) => (spec.reward.goal === "max" ? high !== null && high < 0 : low !== null && low > 0);
  const telling = comparisons.filter(({ against }) => against === leader && spec.objective !== "personal");
  return new Set(telling.filter(worse).map(({ arm }) => arm));
}
