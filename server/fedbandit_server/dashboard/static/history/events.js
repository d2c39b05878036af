// The experiment's events on a time line, the latest first.

import { badge, fill, find, h } from "../common/dom.js";
import { clock } from "../common/format.js";
import { Pager } from "../common/table.js";

const TONES = { winner: "good", tie: "good", revision: "plain", arm_failing: "bad" };

export class Events {
  #events = [];

  constructor() {
    this.list = h("ol", { class: "timeline" });
    this.pager = new Pager("events", 6, () => this.#draw());
    find("#events").append(this.list, this.pager.element);
  }

  reset() {
    this.pager.page = 0;
    this.show({ events: [] });
  }

  show({ events }) {
    this.#events = events.toReversed();
    find("#events").hidden = !events.length;
    this.#draw();
  }

  #draw() {
    const first = this.pager.first(this.#events.length);
    const entry = ({ id, time, type, text, experiment }) =>
      h(
        "li",
        { "data-key": id, class: TONES[type] ?? "warn" },
        h("time", { class: "quiet" }, clock(time)),
        badge(TONES[type] ?? "warn", type.replace("_", " ")),
        h("p", {}, text.slice(`${experiment}: `.length)),
      );
    fill(this.list, this.#events.slice(first, first + this.pager.size).map(entry));
  }
}
