// The comparisons at each site and within each category.

import { differenceColumns } from "../common/differences.js";
import { find, h, label } from "../common/dom.js";
import { named, whole } from "../common/format.js";
import { Table, numbers } from "../common/table.js";

export class Groups {
  table = new Table(find("#groups"), "groups", 12);

  reset() {
    this.table.reset();
  }

  show({ spec, groups }) {
    const rows = (groups?.rows ?? []).flatMap(({ comparisons, ...group }, i) => comparisons.map((each) => ({ ...group, ...each, key: `${i} ${each.arm}` })));
    find("#groups").hidden = !rows.length;
    if (!rows.length) return;
    this.table.show(
      [
        { title: "Group", cell: ({ feature, name }) => label([h("span", { class: "quiet" }, feature ?? "site"), " ", name]) },
        { title: "Arm", cell: ({ arm }) => label(arm) },
        ...differenceColumns(spec.reward, rows),
        numbers("Observed", (row) => row.rewards, whole),
      ],
      rows,
      { about: [groups.message, `Each arm is set against ${named(rows[0].against)}. The intervals allow for there being ${groups.rows.length} groups.`] },
    );
  }
}
