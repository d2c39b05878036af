// A table that draws one page of its rows, so that its cost does not grow with the experiment.

import { fill, h } from "./dom.js";
import { whole } from "./format.js";

/** Previous and next, and which rows show. It hides while one page holds all. */
export class Pager {
  page = 0;
  #pages = 1;

  constructor(what, size, turned) {
    const button = (text, step) => {
      const element = h("button", { type: "button", "aria-label": `${text} ${what}` }, text);
      element.addEventListener("click", () => {
        this.page = Math.max(0, Math.min(this.#pages - 1, this.page + step));
        turned();
      });
      return element;
    };
    this.size = size;
    this.parts = [h("output", { class: "quiet" }), button("Previous", -1), button("Next", 1)];
    this.element = h("div", { class: "pager", hidden: true }, this.parts);
  }

  /** Say how many rows there are, and get the position of the first to show. */
  first(count) {
    this.#pages = Math.max(1, Math.ceil(count / this.size));
    this.page = Math.min(this.page, this.#pages - 1);
    const [place, previous, next] = this.parts;
    const first = this.page * this.size;
    fill(place, count ? `${whole(first + 1)}–${whole(Math.min(count, first + this.size))} of ${whole(count)}` : "No match");
    // A button that is really disabled would drop the keyboard's focus.
    previous.setAttribute("aria-disabled", this.page === 0);
    next.setAttribute("aria-disabled", this.page === this.#pages - 1);
    this.element.hidden = count <= this.size;
    return first;
  }
}

/** A table that the keyboard can scroll where it is wider than the screen. */
export const scrolling = (what, table) =>
  h("div", { class: "scroller", tabindex: 0, role: "region", "aria-label": `Table of ${what}` }, table);

/**
 * Rows have a `name`, by which they can be found. A column is {title, cell(row), class, sort(row)}: the first heads its
 * row, and one with `sort` orders the rows when its title is pressed, down, then up, then no more.
 */
export class Table {
  #rows = [];
  #columns = [];
  #order = null;

  constructor(parent, what, size) {
    this.table = h("table");
    this.pager = new Pager(what, size, () => this.#draw());
    this.search = h("input", { type: "search", placeholder: "Find by name", "aria-label": `Find ${what} by name` });
    this.search.addEventListener("input", () => this.#restart());
    this.table.addEventListener("click", ({ target }) => {
      if (target.matches("thead button")) this.#sortBy(target.parentElement.cellIndex);
    });
    this.pager.element.prepend(this.search);
    parent.append(scrolling(what, this.table), this.pager.element);
  }

  show(columns, rows) {
    [this.#columns, this.#rows] = [columns, rows];
    this.#draw();
  }

  reset() {
    [this.search.value, this.#order, this.pager.page] = ["", null, 0];
  }

  #sortBy(column) {
    const sign = this.#order?.column === column ? this.#order.sign + 2 : -1;
    this.#order = sign > 1 ? null : { column, sign };
    this.#restart();
  }

  #restart() {
    this.pager.page = 0;
    this.#draw();
  }

  #draw() {
    const wanted = this.search.value.trim().toLowerCase();
    const rows = this.#rows.filter((row) => row.name.toLowerCase().includes(wanted));
    if (this.#order) {
      const { sort } = this.#columns[this.#order.column];
      rows.sort((a, b) => this.#order.sign * (sort(a) - sort(b)));
    }
    const first = this.pager.first(rows.length);
    if (wanted) this.pager.element.hidden = false;
    fill(
      this.table,
      h("thead", {}, h("tr", {}, this.#columns.map((column, i) => this.#heading(column, i)))),
      h("tbody", {}, rows.slice(first, first + this.pager.size).map((row) => this.#line(row))),
    );
  }

  #heading(column, i) {
    const order = this.#order?.column === i && (this.#order.sign < 0 ? "descending" : "ascending");
    const title = column.sort ? h("button", { type: "button" }, column.title) : column.title;
    return h("th", { scope: "col", class: column.class, "aria-sort": order }, title);
  }

  #line(row) {
    const cell = (column, i) => h(i ? "td" : "th", { scope: !i && "row", class: column.class }, column.cell(row));
    return h("tr", {}, this.#columns.map(cell));
  }
}

/** A column of numbers, which can order the rows. */
export const numbers = (title, value, format, optional = false) => ({
  title,
  class: optional ? "number optional" : "number",
  cell: (row) => format(value(row)),
  sort: value,
});
