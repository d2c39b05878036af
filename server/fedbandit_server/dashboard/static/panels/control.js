// Each arm against the control, and what the experiment has gained over always serving that.

import { armLabel, bars, ranked } from "../common/arms.js";
import { badge, fill, find, h } from "../common/dom.js";
import { confidence, rewardFormats } from "../common/format.js";
import { Table, numbers } from "../common/table.js";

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
    const { control, min_effect: least } = spec.verdict ?? {};
    find("#control").hidden = control == null || !comparisons.length;
    if (control == null) return;
    const found = new Map(comparisons.map(({ arm, difference, low, high }) => [arm, { value: difference, low, high }]));
    const rows = ranked(status).filter(({ name }) => found.has(name)).map((arm) => ({ ...arm, ...found.get(arm.name) }));
    const format = differenceFormats(spec, rows, least);
    fill(find("#control h2"), "Against the control, ", h("span", { class: "name" }, control));
    fill(find("#gain"), gain && gainInWords(spec, gain, "Gain", control));
    this.table.show(
      [
        { title: "Arm", cell: (arm) => armLabel(arm, this.colours.of(arm.name)) },
        numbers("Difference", (arm) => arm.value, format.difference),
        { title: "Interval", class: "quiet double", cell: (arm) => format.differences(arm.low, arm.high) },
        bars(rows, this.colours, 0),
        { title: "Reading", class: "double", cell: (arm) => badge(...reading(spec, arm, least)) },
      ],
      rows,
      {
        about: [
          `Each arm's reward less the control's, with ${confidence(spec)} intervals; the line is no difference.`,
          spec.reward.kind === "binary" && "A point (pt) is one in a hundred decisions.",
          least && `A difference under ${format.setting(least, true)} does not matter.`,
        ],
      },
    );
  }
}

/** No end of an interval is rounded onto zero or onto the least effect, as the reading turns on those. */
function differenceFormats(spec, rows, least) {
  const intervals = rows.map(({ low, high }) => [low, high]);
  const turns = least ? [0, least, -least] : [0];
  return rewardFormats(spec.reward.kind, intervals, intervals.flat().flatMap((end) => turns.map((turn) => [end, turn])));
}

/** A tone and some words for a difference. */
function reading(spec, { low, high }, least) {
  if (low === null || high === null) return ["plain", "too early"];
  if (low > 0 || high < 0) return low > 0 === (spec.reward.goal === "max") ? ["good", "better"] : ["bad", "worse"];
  return least && low > -least && high < least ? ["plain", "about the same"] : ["plain", "not told apart"];
}

export function gainInWords(spec, gain, lead, arm) {
  const format = differenceFormats(spec, [gain]);
  const interval = gain.low === null || gain.high === null ? "" : ` (${format.differences(gain.low, gain.high)})`;
  return [
    h("strong", {}, `${lead}: ${format.difference(gain.value)}`),
    `${interval} a decision, against always serving `,
    h("span", { class: "name" }, arm),
    ". ",
    badge(...reading(spec, gain)),
  ];
}
