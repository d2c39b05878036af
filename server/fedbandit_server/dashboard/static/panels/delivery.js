// The decisions whose rewards never came, or came too late. It shows only where there are some.

import { armLabel, ranked } from "../common/arms.js";
import { find } from "../common/dom.js";
import { whole } from "../common/format.js";
import { Table, numbers } from "../common/table.js";

const MISHAPS = { silent: "No reward", expired: "Too late", early: "Closed early" };

export class Delivery {
  table = new Table(find("#delivery"), "arms", 10);

  reset() {
    this.table.reset();
  }

  show(status) {
    const { delivery } = status;
    find("#delivery").hidden = !Object.keys(MISHAPS).some((key) => delivery[key]?.some(Boolean));
    const counts = Object.entries({ served: "Served", ...MISHAPS }).map(([key, title]) => numbers(title, ({ i }) => delivery[key]?.[i] ?? null, whole));
    this.table.show([{ title: "Arm", cell: ({ name }) => armLabel({ name }) }, ...counts], ranked(status));
  }
}
