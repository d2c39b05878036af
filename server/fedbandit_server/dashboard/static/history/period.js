// Choosing a period, which goes into the address, and that period's figures.

import { address, linkTo } from "../address.js";
import { armLabel, ranked } from "../common/arms.js";
import { find } from "../common/dom.js";
import { bytes, clock, counted, rewardFormats, share, whole } from "../common/format.js";
import { Table, numbers } from "../common/table.js";

const toSeconds = (text) => new Date(text).getTime() / 1000;

/** A time as a datetime-local field holds it. */
function toField(seconds) {
  const time = new Date(1000 * seconds);
  return Number.isNaN(time.getTime()) ? "" : new Date(time - 60_000 * time.getTimezoneOffset()).toISOString().slice(0, 16);
}

export class Period {
  table = new Table(find("#period"), "arms", 10);
  form = find("#chooser");

  constructor() {
    const { since, from, to } = this.form.elements;
    const open = (period) => (location.hash = linkTo(address().name, period));
    since.addEventListener("change", () => {
      find(".dates", this.form).hidden = since.value !== "other";
      if (since.value !== "other") open(since.value ? { since: since.value } : {});
    });
    from.addEventListener("input", () => (to.min = from.value));
    this.form.addEventListener("submit", (event) => {
      event.preventDefault();
      open({ since: Math.max(0, toSeconds(from.value)), ...(to.value && { until: toSeconds(to.value) }) });
    });
  }

  reset() {
    this.table.reset();
  }

  /** Make the form agree with the address. Another period's figures go at once. */
  choose({ since = "", until }) {
    const { since: menu, from, to } = this.form.elements;
    menu.value = [...menu.options].some((option) => option.value === since) ? since : "other";
    find(".dates", this.form).hidden = menu.value !== "other";
    [from.value, to.value] = [toField(since || NaN), toField(until)];
    to.min = from.value;
    find("#period").hidden = true;
  }

  show(status) {
    const { spec, period } = status;
    find("#period").hidden = !period;
    if (!period) return;
    const start = period.since === null ? "the start" : clock(period.since);
    const totals = `${counted(period.decisions, "decision")}, ${counted(period.syncs, "sync")}, ${bytes(period.bytes_up + period.bytes_down)}`;
    const observed = period.counts.some(Boolean);
    this.table.show(
      [
        { title: "Arm", cell: (arm) => armLabel(arm) },
        numbers("Mean", ({ i }) => period.means[i], rewardFormats(spec.reward.kind).estimate),
        numbers("Observed", ({ i }) => period.counts[i], whole),
        numbers("Share", ({ i }) => (observed ? period.shares[i] : null), share),
      ],
      ranked(status),
      {
        about: [
          period.since === period.until ? "Nothing was reported in it." : `From ${start} to ${clock(period.until)}, the nearest points of the history: ${totals}.`,
          "The charts show it too. The verdict and the other tables do not change with the period.",
        ],
      },
    );
  }
}
