// The page that lists the server's experiments.

import { badge, clipped, fill, find, h } from "./dom.js";
import { bytes, command, whole } from "./format.js";
import { Table, numbers } from "./table.js";
import { headline } from "./verdict.js";

const table = new Table(find("#experiments"), "experiments", 25);

const COLUMNS = [
  { title: "Experiment", cell: ({ name }) => h("a", { href: `#/${encodeURIComponent(name)}` }, clipped(name)) },
  { title: "Verdict", cell: verdict },
  { title: "Policy", class: "optional", cell: ({ policy, mode }) => clipped(`${policy}, ${mode}`) },
  numbers("Arms", (row) => row.arms, whole, true),
  numbers("Reporting", (row) => row.agents, whole, true),
  numbers("Absent", (row) => row.absent, (count) => (count ? badge("bad", whole(count)) : "0")),
  numbers("Decisions", (row) => row.decisions, whole, true),
  numbers("Bytes", ({ traffic }) => traffic.bytes_up + traffic.bytes_down, bytes, true),
];

export function showList(experiments) {
  find("#experiments").hidden = experiments.length === 0;
  find("#none").hidden = experiments.length > 0;
  fill(find("#none pre"), `fedbandit init experiment.toml\n${command("create", "experiment.toml")}`);
  table.show(COLUMNS, experiments);
}

function verdict(summary) {
  const { arm, state, tone } = headline(summary);
  if (arm === null) return h("span", { class: "quiet" }, "No rewards yet");
  return h("span", { class: "labelled" }, clipped(arm), badge(tone, state));
}
