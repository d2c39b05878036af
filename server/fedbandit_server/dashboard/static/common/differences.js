// What every table of comparisons shares: its columns, and the reading of an interval.

import { badge, h } from "./dom.js";
import { lift, rewardFormats } from "./format.js";
import { numbers } from "./table.js";

/** No end of an interval is rounded onto zero or onto the least effect, as the reading turns on those. */
export function differenceFormats(kind, rows, least) {
  const intervals = rows.map(({ low, high }) => [low, high]);
  const turns = least ? [0, least, -least] : [0];
  return rewardFormats(kind, intervals, intervals.flat().flatMap((end) => turns.map((turn) => [end, turn])));
}

/** A tone and some words for a difference. */
export function reading(goal, { low, high }, least) {
  if (low == null || high == null) return ["plain", "too early"];
  if (low > 0 || high < 0) return low > 0 === (goal === "max") ? ["good", "better"] : ["bad", "worse"];
  return least && low > -least && high < least ? ["plain", "about the same"] : ["plain", "not told apart"];
}

const liftCell = ({ relative }) =>
  relative ? [lift(relative.value), " ", h("span", { class: "quiet" }, `(${lift(relative.low)} to ${lift(relative.high)})`)] : "–";

export const liftColumn = { ...numbers("Lift", (row) => row.relative?.value ?? null), class: "number double", cell: liftCell };

/** For rows that are the server's comparisons. `bars` is a column to put among them. */
export function differenceColumns({ kind, goal }, rows, least, bars) {
  const format = differenceFormats(kind, rows, least);
  return [
    rows.some((row) => row.relative) && liftColumn,
    numbers("Difference", (row) => row.difference, format.difference),
    { title: "Interval", class: "quiet double", cell: (row) => format.differences(row.low, row.high) },
    bars,
    { title: "Reading", class: "double", cell: (row) => badge(...reading(goal, row, least)) },
  ];
}
