// Which colour each charted arm has, as the name of a CSS variable.

export const MOST_COLOURS = 8;
export const REST = "--arm-rest";

const PALETTE = ["purple", "orange", "teal", "pink", "blue", "olive", "brown", "cyan"];
/** The colours that a word in an arm's name asks for: its own, and then the nearest. */
const ASKED = new Map([
  ...PALETTE.map((colour) => [colour, [colour]]),
  ["red", ["red", "pink"]],
  ["green", ["green", "olive", "teal"]],
  ["blue", ["blue", "cyan"]],
  ["yellow", ["yellow", "orange"]],
  ["gold", ["yellow", "orange"]],
  ["violet", ["purple"]],
  ["grey", ["grey"]],
  ["gray", ["grey"]],
  ["black", ["black"]],
]);

const askedBy = (arm) => (arm.match(/\p{Lu}?\p{Ll}+|\p{Lu}+/gu) ?? []).flatMap((word) => ASKED.get(word.toLowerCase()) ?? []);

export class Colours {
  #given = new Map();

  reset() {
    this.#given.clear();
  }

  /** An arm named for a colour gets it. Any other keeps its own for as long as it is charted and no such arm needs it. */
  assign(arms) {
    const given = new Map();
    const offer = (arm, colours) => {
      const free = colours.find((colour) => ![...given.values()].includes(colour));
      if (free && !given.has(arm)) given.set(arm, free);
    };
    for (const arm of arms) offer(arm, askedBy(arm).slice(0, 1));
    for (const arm of arms) offer(arm, askedBy(arm));
    for (const arm of arms) offer(arm, [this.#given.get(arm)]);
    for (const arm of arms) offer(arm, PALETTE);
    this.#given = given;
  }

  has(arm) {
    return this.#given.has(arm);
  }

  of(arm) {
    return this.has(arm) ? `--arm-${this.#given.get(arm)}` : REST;
  }
}
