// The heat map: each site's own mean for each arm, and which sites do better with another arm than the leader.

import { ranked } from "../common/arms.js";
import { fill, find, h, label } from "../common/dom.js";
import { counted, formatsOf, named, whole } from "../common/format.js";
import { armHeadings, square, strength } from "../common/heat.js";
import { Pager, scrolling } from "../common/table.js";

export class Sites {
  constructor(refresh) {
    this.table = h("table", { class: "heat" });
    this.columns = new Pager("arms", 12, refresh);
    this.rows = new Pager("sites", 10, () => {
      this.columns.page = 0;
      refresh();
    });
    find("#sites").append(scrolling("sites by arm", this.table), h("div", { class: "pagers" }, this.rows.element, this.columns.element));
  }

  reset() {
    for (const pager of [this.rows, this.columns]) pager.first(0);
    fill(this.table);
    fill(find("#sites p"));
  }

  query() {
    const { rows, columns } = this;
    return { preferences: true, agents: rows.size, offset: rows.page * rows.size, arms: columns.size, arm_offset: columns.page * columns.size };
  }

  show(status, sites) {
    const { spec } = status;
    const { arms, agents, counts, means, gaps, preferences } = sites;
    this.rows.first(sites.agent_count);
    this.columns.first(spec.arms.length);
    const out = new Map(ranked(status).filter((arm) => !arm.playing).map((arm) => [arm.name, arm.state]));
    const { estimate } = formatsOf(status);
    const line = (agent, site) => {
      const own = preferences.listed.find((each) => each.agent === agent);
      const cell = (arm, column) => {
        const mark = own?.arm === arm && (own.clear ? "best" : "favoured");
        const meaning = { best: "; clearly better here than the leader", favoured: "; this site's best so far" }[mark] ?? "";
        return square(estimate(means[site][column]), strength(gaps[site][column]), mark, `${whole(counts[site][column])} observed${meaning}`);
      };
      return h("tr", {}, h("th", { scope: "row" }, label(agent)), arms.map(cell));
    };
    fill(find("#sites p"), caption(status, sites));
    fill(
      this.table,
      h("thead", { style: `--columns: ${arms.length}` }, h("tr", {}, h("th", { scope: "col" }, "Site"), armHeadings(arms, out))),
      h("tbody", {}, agents.map(line)),
    );
  }
}

function caption({ spec, leader }, { preferences: { count, first }, agent_count: sites }) {
  if (leader === null) return "Each site's own mean for each arm, once there are rewards.";
  const pairs = (total) => {
    const some = first.map(({ agent, arm }) => `${named(arm)} at ${named(agent)}`).join(", ");
    return total > first.length ? `${some}, and ${whole(total - first.length)} more` : some;
  };
  const kind = spec.privacy ? "noisy " : spec.reward.half_life ? "lifetime " : "";
  const key = ` Cells are each site's own ${kind}means; bluer is better.`;
  if (spec.objective === "personal" && !count) return `So far every site does best with ${named(leader)}.${key}`;
  if (spec.objective === "personal") return `Best so far: ${pairs(sites)}. Each is outlined, solidly if it clearly beats ${named(leader)} there.${key}`;
  if (!count) return `No site is clearly better off with another arm than the leader.${key}`;
  return `At ${whole(count)} of ${counted(sites, "site")} another arm is clearly better than the leader (outlined): ${pairs(count)}.${key}`;
}
