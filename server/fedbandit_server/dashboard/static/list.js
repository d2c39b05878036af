// The page that lists the server's experiments.

import { linkTo } from "./address.js";
import { command, copyable } from "./common/commands.js";
import { badge, fill, find, h, label } from "./common/dom.js";
import { bytes, whole } from "./common/format.js";
import { Table, numbers } from "./common/table.js";
import { headline } from "./panels/verdict.js";

const table = new Table(find("#experiments"), "experiments", 25);

const COLUMNS = [
  { title: "Experiment", cell: ({ name }) => h("a", { href: linkTo(name) }, label(name)) },
  { title: "Verdict", class: "wide", cell: verdict },
  { title: "Policy", class: "wide", cell: ({ policy, mode }) => label(`${policy}, ${mode}`) },
  numbers("Arms", (row) => row.arms, whole),
  numbers("Reporting", (row) => row.present, whole),
  numbers("Absent", (row) => row.absent, (count) => (count ? badge("bad", whole(count)) : "0")),
  numbers("Decisions", (row) => row.decisions, whole),
  numbers("Bytes", ({ traffic }) => traffic.bytes_up + traffic.bytes_down, bytes),
];

export function showList(experiments) {
  find("#experiments").hidden = experiments.length === 0;
  find("#none").hidden = experiments.length > 0;
  fill(find("#none .commands"), ["fedbandit init experiment.toml", command("create", "experiment.toml")].map(copyable));
  table.show(COLUMNS, experiments);
}

export const resetList = () => table.reset();

function verdict(summary) {
  const { arm, state, tone } = headline(summary);
  if (arm === null) return h("span", { class: "quiet" }, "No rewards yet");
  return h("span", { class: "labelled" }, label(arm), badge(tone, state));
}
