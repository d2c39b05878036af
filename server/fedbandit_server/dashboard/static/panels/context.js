// Which arm suits which kind of visitor, and what telling visitors apart has earned.

import { ranked } from "../common/arms.js";
import { fill, find, h, label } from "../common/dom.js";
import { formatsOf, whole } from "../common/format.js";
import { armHeadings, gapsOf, square, strength } from "../common/heat.js";
import { Pager, scrolling } from "../common/table.js";
import { gainInWords } from "./control.js";

export class Context {
  #status = null;

  constructor() {
    this.table = h("table", { class: "heat" });
    this.rows = new Pager("categories", 12, () => this.show(this.#status));
    this.columns = new Pager("arms", 12, () => this.show(this.#status));
    find("#context").append(scrolling("visitors by arm", this.table), h("div", { class: "pagers" }, this.rows.element, this.columns.element));
  }

  reset() {
    this.rows.page = this.columns.page = 0;
    fill(this.table);
  }

  show(status) {
    const { spec, context } = (this.#status = status);
    const categories = context?.categories.filter((each) => each.category !== null || each.decisions > 0) ?? [];
    find("#context").hidden = !context || !(categories.length || context.gain);
    if (!context) return;
    fill(find("#context-gain"), context.gain && gainInWords(spec, context.gain, "Gain from context", context.gain.against));
    fill(find("#context p.quiet"), categories.length > 0 && "Each arm's estimate for each kind of visitor; bluer is better, and the best so far is outlined.");

    const rows = page(this.rows, categories);
    const suiting = new Set(rows.map((row) => row.best));
    const playing = ranked(status).filter((arm) => arm.playing);
    const arms = page(this.columns, playing.sort((a, b) => suiting.has(b.name) - suiting.has(a.name)));
    const gaps = gapsOf(rows.map((row) => playing.map(({ i }) => row.estimates[i] ?? null)), spec.reward.goal);
    const { estimate } = formatsOf(status);
    const line = ({ feature, category, decisions, best, estimates }, row) =>
      h(
        "tr",
        {},
        h("th", { scope: "row" }, label([h("span", { class: "quiet" }, feature), " ", category ?? h("em", {}, "any other")])),
        h("td", { class: "number" }, whole(decisions)),
        arms.map((arm) => square(estimate(estimates[arm.i]), strength(gaps[row][playing.indexOf(arm)]), arm.name === best && "best")),
      );
    const headings = [h("th", { scope: "col" }, "Visitor"), h("th", { scope: "col", class: "number" }, "Decisions")];
    this.table.parentElement.hidden = !rows.length;
    fill(
      this.table,
      h("thead", { style: `--columns: ${arms.length}` }, h("tr", {}, headings, armHeadings(arms.map((arm) => arm.name)))),
      h("tbody", {}, rows.map(line)),
    );
  }
}

function page(pager, all) {
  const first = pager.first(all.length);
  return all.slice(first, first + pager.size);
}
