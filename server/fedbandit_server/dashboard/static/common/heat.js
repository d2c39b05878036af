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

/** A cell's strength of colour in per cent, from its gap to the row's best, in usual gaps; null for a null. */
export const strength = (gap) => (gap === null ? null : Math.round(6 + 94 / (1 + gap) ** 2));

/** Such gaps for rows of values. The usual one is the median, so that one arm far behind does not give all others the same colour. */
export function gapsOf(rows, goal) {
  const sign = goal === "max" ? 1 : -1;
  const gaps = rows.map((row) => {
    const best = Math.max(...row.filter((value) => value !== null).map((value) => sign * value));
    return row.map((value) => (value === null ? null : best - sign * value));
  });
  const sorted = gaps.flat().filter((gap) => gap > 0).sort((a, b) => a - b);
  return gaps.map((row) => row.map((gap) => (gap === null ? null : gap / (sorted[Math.floor(sorted.length / 2)] ?? 1))));
}

/** `mark` is "best" for a solid outline, or "favoured" for a dashed one. */
export const square = (text, strength, mark, title) =>
  h("td", { class: ["cell", strength === null && "thin", mark].filter(Boolean).join(" "), style: strength !== null && `--strength: ${strength}%`, title }, text);
