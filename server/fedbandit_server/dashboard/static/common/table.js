// A table that draws one page of its rows, so that its cost does not grow with the experiment.

import { fill, h, onPress } from "./dom.js";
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
    [this.what, this.size] = [what, size];
    this.parts = [h("output", { class: "quiet" }), button("Previous", -1), button("Next", 1)];
    this.element = h("div", { class: "pager", hidden: true }, this.parts);
  }

  /** Say how many rows there are, and get the position of the first to show. */
  first(count) {
    this.#pages = Math.max(1, Math.ceil(count / this.size));
    this.page = Math.min(this.page, this.#pages - 1);
    const [place, previous, next] = this.parts;
    const first = this.page * this.size;
    fill(place, `${whole(first + 1)}–${whole(Math.min(count, first + this.size))} of ${whole(count)} ${this.what}`);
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
 * row, and one with `sort` orders the rows when its title is pressed, down, then up, then no more. A row with `children`
 * opens to those.
 */
export class Table {
  #content = { columns: [], rows: [] };
  #order = null;
  #opened = new Set();

  /** `searched` is told when the text to find has changed. */
  constructor(parent, what, size, searched = () => {}) {
    this.table = h("table", { class: "rows" });
    this.caption = parent.querySelector(":scope > p.quiet");
    this.pager = new Pager(what, size, () => this.#draw());
    this.search = h("input", { type: "search", maxlength: 200, placeholder: `Find ${what} by name`, "aria-label": `Find ${what} by name` });
    this.search.addEventListener("input", () => {
      this.#restart();
      searched();
    });
    onPress(this.table, "thead button", (button) => this.#sortBy(button.textContent));
    onPress(this.table, "button.opener", (button) => {
      const { key } = button.closest("tr").dataset;
      if (!this.#opened.delete(key)) this.#opened.add(key);
      this.#draw();
    });
    parent.append(this.search, scrolling(what, this.table), this.pager.element);
  }

  get wanted() {
    return this.search.value.trim();
  }

  /** Whether the reader has gone past the first rows as they come. */
  get inUse() {
    return Boolean(this.wanted || this.#order || this.pager.page || this.#opened.size);
  }

  /**
   * The caption is `order`, which says how the rows come, unless the reader has sorted them; and then `about`.
   * `footer` has rows that follow every page. `total` is how many rows there are, where these are only some.
   */
  show(columns, rows, { order, about, footer = [], total = rows.length, nothing = "No match" } = {}) {
    this.#content = { columns: columns.filter(Boolean), rows, order, about, footer, total, nothing };
    this.#draw();
  }

  reset() {
    [this.search.value, this.#order, this.pager.page] = ["", null, 0];
    this.#opened.clear();
    this.show([], [], { about: this.#content.about && "" });
  }

  #sortBy(title) {
    const sign = this.#order?.title === title ? this.#order.sign + 2 : -1;
    this.#order = sign > 1 ? null : { title, sign };
    this.#restart();
  }

  #restart() {
    this.pager.page = 0;
    this.#draw();
  }

  #draw() {
    const { columns, order, about, footer, total, nothing } = this.#content;
    const wanted = this.wanted.toLowerCase();
    const matching = (row) => (row.name.toLowerCase().includes(wanted) ? [row] : (row.children ?? []).flatMap(matching));
    const rows = this.#content.rows.flatMap(matching);
    const sorting = columns.find((column) => column.title === this.#order?.title);
    if (sorting) {
      const unknown = (row) => sorting.sort(row) === null;
      rows.sort((a, b) => unknown(a) - unknown(b) || this.#order.sign * (sorting.sort(a) - sorting.sort(b)));
    }
    const how = sorting ? `By ${sorting.title.toLowerCase()}, ${this.#order.sign < 0 ? "highest" : "lowest"} first.` : order;
    if (this.caption && about !== undefined) fill(this.caption, [how, about].flat().filter(Boolean).join(" "));
    const first = this.pager.first(rows.length);
    const beneath = (row) => (this.#opened.has(row.key) ? row.children ?? [] : []).map((child) => this.#line(child, "child"));
    const lines = rows.slice(first, first + this.pager.size).flatMap((row) => [this.#line(row), ...beneath(row)]);
    this.search.hidden = total <= this.pager.size && !wanted && document.activeElement !== this.search;
    fill(
      this.table,
      h("thead", {}, h("tr", {}, columns.map((column) => this.#heading(column)))),
      h("tbody", {}, lines.length || !columns.length ? lines : h("tr", {}, h("td", { class: "quiet wide", colspan: columns.length }, nothing))),
      h("tfoot", {}, wanted ? [] : footer.map((row) => this.#line(row))),
    );
  }

  #heading(column) {
    const order = this.#order?.title === column.title && (this.#order.sign < 0 ? "descending" : "ascending");
    const title = column.sort ? h("button", { type: "button" }, column.title) : column.title;
    return h("th", { scope: "col", class: column.class, "aria-sort": order }, title);
  }

  /** On a phone each cell stands under its own title, which the style sheet takes from `data-title`. */
  #line(row, kind) {
    const opened = String(this.#opened.has(row.key));
    const content = (column, i) =>
      !i && row.children ? h("button", { type: "button", class: "opener", "aria-expanded": opened }, column.cell(row)) : column.cell(row);
    const cell = (column, i) =>
      h(i ? "td" : "th", { scope: !i && "row", class: column.class, "data-title": i > 0 && column.title }, content(column, i));
    return h("tr", { "data-key": row.key ?? row.name, class: kind }, this.#content.columns.map(cell));
  }
}

/** A column of numbers, which can order the rows. */
export const numbers = (title, value, format) => ({
  title,
  class: "number",
  cell: (row) => (value(row) === null ? "–" : format(value(row))),
  sort: value,
});
