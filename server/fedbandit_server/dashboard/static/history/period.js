// Choosing a period, which goes into the address, and that period's figures.

import { address, age, linkTo, moment } from "../address.js";
import { armLabel, ranked } from "../common/arms.js";
import { find, h } from "../common/dom.js";
import { bytes, clock, counted, formatsOf, share, whole } from "../common/format.js";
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
    find("option.linked", menu)?.remove();
    const isOffered = [...menu.options].some((option) => option.value === since);
    if (!isOffered && age(since) >= 0) menu.add(h("option", { class: "linked", value: since }, `Last ${since}`), menu.length - 1);
    menu.value = !until && (isOffered || age(since) >= 0) ? since : "other";
    find(".dates", this.form).hidden = menu.value !== "other";
    [from.value, to.value] = [toField(moment(since)), toField(moment(until))];
    to.min = from.value;
    find("#period").hidden = true;
  }

  show(status) {
    const { spec, period } = status;
    find("#period").hidden = !period;
    if (!period) return;
    const start = period.since === null ? "the start" : clock(period.since);
    const totals = `${counted(period.decisions, "decision")}, ${counted(period.syncs, "sync")}, ${bytes(period.bytes_up + period.bytes_down)}`;
    const [observed, sign] = [period.counts.some(Boolean), spec.reward.goal === "max" ? -1 : 1];
    const widened = period.widened ? ", widened to the points of the history around it" : "";
    this.table.show(
      [
        { title: "Arm", cell: (arm) => armLabel({ name: arm.name }) },
        numbers("Mean", ({ i }) => period.means[i], formatsOf(status).estimate),
        numbers("Observed", ({ i }) => period.counts[i], whole),
        numbers("Share", ({ i }) => (observed ? period.shares[i] : null), share),
      ],
      ranked(status).sort((a, b) => (period.counts[b.i] > 0) - (period.counts[a.i] > 0) || sign * (period.means[a.i] - period.means[b.i])),
      {
        about: [
          period.since === period.until ? "Nothing was reported in it." : `From ${start} to ${clock(period.until)}${widened}: ${totals}.`,
          "The charts show it too. The verdict and the other tables do not change with the period.",
        ],
      },
    );
  }
}
