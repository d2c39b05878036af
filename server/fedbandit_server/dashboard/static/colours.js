// Which colour each charted arm has, as the name of a CSS variable.

export const MOST_COLOURS = 8;
export const REST = "--arm-rest";

export class Colours {
  #slots = new Map();

  reset() {
    this.#slots.clear();
  }

  /** An arm keeps its colour for as long as it is among those charted. */
  assign(arms) {
    const slots = new Map([...this.#slots].filter(([arm]) => arms.includes(arm)));
    const free = [...Array(MOST_COLOURS).keys()].filter((slot) => ![...slots.values()].includes(slot));
    for (const arm of arms) {
      if (!slots.has(arm)) slots.set(arm, free.shift());
    }
    this.#slots = slots;
  }

  of(arm) {
    return this.#slots.has(arm) ? `--arm-${this.#slots.get(arm)}` : REST;
  }
}
