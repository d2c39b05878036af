// A heat map's parts: a row for each site or kind of visitor, and a column for each arm.

import { h, label } from "./dom.js";
import { shortened } from "./format.js";

/** The headings of the arms' columns; `notes` has a word for some of them, by name. */
export function armHeadings(arms, notes = new Map()) {
  const short = shortened(arms);
  return arms.map((arm, i) =>
    h("th", { scope: "col", class: "cell", title: arm }, label(short[i]), notes.has(arm) && h("span", { class: "note" }, notes.get(arm))),
  );
}

/**
 * For rows of values, each one's strength of colour in per cent; null for a null. It falls with the gap to the row's
 * best, measured against the median gap, so that one arm far behind does not give all others the same colour.
 */
export function strengths(rows, goal) {
  const sign = goal === "max" ? 1 : -1;
  const gaps = rows.map((row) => {
    const best = Math.max(...row.filter((value) => value !== null).map((value) => sign * value));
    return row.map((value) => (value === null ? null : best - sign * value));
  });
  const sorted = gaps.flat().filter((gap) => gap > 0).sort((a, b) => a - b);
  const usual = sorted[Math.floor(sorted.length / 2)] ?? 1;
  return gaps.map((row) => row.map((gap) => (gap === null ? null : Math.round(6 + 94 / (1 + gap / usual) ** 2))));
}

/** `mark` is "best" for a solid outline, or "favoured" for a dashed one. */
export const square = (text, strength, mark, title) =>
  h("td", { class: ["cell", strength === null && "thin", mark].filter(Boolean).join(" "), style: strength !== null && `--strength: ${strength}%`, title }, text);
