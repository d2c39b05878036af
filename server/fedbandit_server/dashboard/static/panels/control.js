// Each arm against the control, or else the leader; and what the experiment has gained over always serving the control.

import { armLabel, bars, ranked } from "../common/arms.js";
import { differenceColumns, differenceFormats, reading } from "../common/differences.js";
import { badge, fill, find, h } from "../common/dom.js";
import { confidence, rewardFormats } from "../common/format.js";
import { Table } from "../common/table.js";

export class Control {
  table = new Table(find("#control"), "comparisons", 10);

  constructor(colours) {
    this.colours = colours;
  }

  reset() {
    this.table.reset();
  }

  show(status) {
    const { spec, comparisons, gain } = status;
    const { control, min_effect: effect } = spec.verdict ?? {};
    find("#control").hidden = !comparisons.length || (control == null && (spec.objective === "personal" || !comparisons.some((each) => each.low !== null)));
    if (!comparisons.length) return;
    const found = new Map(comparisons.map((each) => [each.arm, { ...each, value: each.difference }]));
    const rows = ranked(status).filter(({ name }) => found.has(name)).map((arm) => ({ ...arm, ...found.get(arm.name) }));
    const [least, baseline] = [typeof effect === "number" ? effect : null, control == null ? "leader" : "control"];
    fill(find("#control h2"), `Against the ${baseline}, `, h("span", { class: "name" }, comparisons[0].against));
    fill(find("#gain"), gain && gainInWords(spec, gain, "Gain", control));
    this.table.show(
      [{ title: "Arm", cell: (arm) => armLabel(arm, this.colours.of(arm.name)) }, ...differenceColumns(spec.reward, rows, least, bars(rows, this.colours, 0))],
      rows,
      {
        about: [
          `Each arm's reward less the ${baseline}'s, with ${confidence(spec)} intervals; the line is no difference.`,
          spec.reward.goal === "min" && "Lower is better, so a minus is a gain.",
          spec.reward.kind === "binary" && "A point (pt) is one in a hundred decisions.",
          effect && `A ${least ? `difference under ${rewardFormats(spec.reward.kind).setting(least, true)}` : `lift under ${effect}`} does not matter.`,
        ],
      },
    );
  }
}

export function gainInWords(spec, gain, lead, arm) {
  const format = differenceFormats(spec.reward.kind, [gain]);
  const interval = gain.low === null || gain.high === null ? "" : ` (${format.differences(gain.low, gain.high)})`;
  return [
    h("strong", {}, `${lead}: ${format.difference(gain.value)}`),
    `${interval} a decision, against always serving `,
    h("span", { class: "name" }, arm),
    ". ",
    gain.reading ? badge(gain.reading === "better" ? "good" : "plain", gain.reading) : badge(...reading(spec.reward.goal, gain)),
  ];
}
