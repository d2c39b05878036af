// The history's points, of which only the new ones are fetched.

import { read } from "../api.js";

/** Milliseconds after which all are fetched again, as the server thins them. */
const WHOLE_AGAIN = 300_000;

export class Points {
  #known = null;

  reset() {
    this.#known = null;
  }

  /** All are fetched again when the `query` or the `causes` change, or the history has another past. */
  async fetch(signal, name, query, causes) {
    const [version, known] = [JSON.stringify([name, query, causes]), this.#known];
    const settled = known?.version === version && performance.now() < known.at + WHOLE_AGAIN && known.history.points.at(-2);
    if (settled) {
      const { arms, points } = await read(signal, [name, "history"], { ...query, since: settled.time });
      if (JSON.stringify([arms, points[0]]) === JSON.stringify([known.history.arms, settled])) {
        return (known.history = { arms, points: [...known.history.points.slice(0, -2), ...points] });
      }
    }
    const history = await read(signal, [name, "history"], query);
    this.#known = { version, at: performance.now(), history };
    return history;
  }
}
