// The heat map: each site's own mean for the best arms, and which sites disagree with the leader.

import { clipped, fill, find, h } from "./dom.js";
import { counted, resolving, whole } from "./format.js";
import { Pager, scrolling } from "./table.js";

const ARMS = 12;
/** Sites are fetched in blocks of this many, by name. */
const BLOCK = 1000;
/** A mean of fewer rewards gets no colour. */
const ENOUGH = 10;
/** A site disagrees when its best arm is ahead of the leader there by this many standard errors. */
const CLEAR = 3;

export class Sites {
  #map = null;
  #offset = 0;

  constructor(refresh) {
    this.table = h("table");
    this.pager = new Pager("sites", 10, () => (this.query().offset === this.#offset ? this.#draw() : refresh()));
    find("#sites").append(scrolling("sites by arm", this.table), this.pager.element);
  }

  reset() {
    this.pager.page = 0;
    this.pager.element.hidden = true;
    fill(this.table);
    fill(find("#sites p"));
  }

  query() {
    return { arms: ARMS, agents: BLOCK, offset: BLOCK * Math.floor((this.pager.page * this.pager.size) / BLOCK) };
  }

  show(status, sites) {
    this.#map = heatMap(status, sites);
    this.#offset = this.query().offset;
    fill(find("#sites p"), caption(status, this.#map));
    this.#draw();
  }

  #draw() {
    const { arms, rows, count, reach } = this.#map;
    const first = this.pager.first(count) - this.#offset;
    const format = resolving(reach);
    const line = (row) =>
      h("tr", {}, h("th", { scope: "row" }, clipped(row.name)), row.cells.map((cell) => square(row, cell, reach, format)));
    const headings = arms.map((arm) => h("th", { scope: "col", class: "cell" }, clipped(arm)));
    fill(
      this.table,
      h("thead", { style: `--columns: ${arms.length}` }, h("tr", {}, h("th", { scope: "col" }, "Site"), headings)),
      h("tbody", {}, rows.slice(first, first + this.pager.size).map(line)),
    );
  }
}

/** Arms go from the best to the worst, and sites that disagree come first. `reach` is the widest gap within a site. */
function heatMap({ spec, view, leader }, sites) {
  const sign = spec.reward.goal === "max" ? 1 : -1;
  const retired = new Set(spec.retired);
  const columns = sites.arms
    .map((arm, column) => ({ arm, column, place: spec.arms.indexOf(arm) }))
    .filter(({ arm, place }) => place >= 0 && !retired.has(arm));
  const worth = ({ place }) => (view.estimates[place] === null ? -Number.MAX_VALUE : sign * view.estimates[place]);
  columns.sort((a, b) => worth(b) - worth(a));

  let reach = 0;
  const rows = sites.agents.map((name, i) => {
    const cells = columns.map(({ arm, column, place }) => {
      const [mean, count] = [sites.means[i][column], sites.counts[i][column]];
      return { arm, mean, count, variance: view.noise[place] ** 2 / count };
    });
    const firm = cells.filter((cell) => cell.count >= ENOUGH);
    const best = firm.reduce((a, b) => (sign * b.mean > sign * a.mean ? b : a), firm[0]);
    for (const cell of firm) reach = Math.max(reach, (cell.behind = sign * (best.mean - cell.mean)));
    const led = firm.find((cell) => cell.arm === leader);
    const disagrees = led !== undefined && led.behind > CLEAR * Math.sqrt(led.variance + best.variance);
    return { name, cells, prefers: disagrees ? best : null };
  });
  rows.sort((a, b) => !a.prefers - !b.prefers);
  return { arms: columns.map(({ arm }) => arm), rows, count: sites.agent_count, reach };
}

function caption({ spec, leader }, { arms, rows, count }) {
  if (leader === null) return "Each site's own mean for each arm, once there are rewards.";
  const dissenters = rows.filter((row) => row.prefers).length;
  const among = `${count > rows.length ? "these " : ""}${counted(rows.length, "site")}`;
  const inPlay = spec.arms.length - spec.retired.length;
  return [
    dissenters
      ? `${whole(dissenters)} of ${among} clearly ${dissenters === 1 ? "does" : "do"} better with another arm (outlined).`
      : `${count > rows.length ? `None of ${among}` : "No site"} clearly disagrees with the leader.`,
    " Each cell is a site's own mean; bluer is better.",
    arms.length < inPlay && ` The best ${arms.length} of ${whole(inPlay)} arms.`,
  ];
}

function square(row, cell, reach, format) {
  const firm = cell.behind !== undefined;
  const attributes = {
    class: `cell${firm ? "" : " thin"}${cell === row.prefers ? " best" : ""}`,
    style: firm && `--strength: ${Math.round(6 + 94 * (1 - cell.behind / (reach || 1)) ** 2)}%`,
    title: counted(cell.count, "reward") + (cell === row.prefers ? "; clearly better here than the leader" : ""),
  };
  return h("td", attributes, cell.mean === null ? "–" : format(cell.mean));
}
