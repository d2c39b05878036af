// The experiment's revisions: a table of what each changed and why, and the marks for the charts.

import { find, h } from "../common/dom.js";
import { clock, listed, named, whole } from "../common/format.js";
import { Table } from "../common/table.js";

const some = (verb) => (names) => `${verb} ${listed(names.map((each) => each.name ?? each))}.`;
const WORDS = new Map([
  ["add_arms", some("Added")],
  ["retire_arms", some("Retired")],
  ["pause_arms", some("Paused")],
  ["resume_arms", some("Resumed")],
  ["admit_agents", some("Admitted")],
  ["remove_agents", some("Removed")],
  ["fold_agents", some("Folded")],
  ["fold_absent", (seconds) => `Folded the agents that had been silent for ${whole(seconds)} s.`],
  ["finish", (arm) => `Finished on ${named(arm)}.`],
  ["reopen", () => "Reopened."],
  ["revert", (revision) => `Went back to the settings of revision ${revision}.`],
  ["file", () => "From its file."],
  ["reason", (reason) => `${reason}.`],
  ["set", (settings) => `Set ${Object.entries(settings).map(([key, value]) => `${key} = ${JSON.stringify(value)}`).join(", ")}.`],
]);

const inWords = (change) =>
  Object.entries(change).map(([key, value]) => WORDS.get(key)?.(value) ?? `${key}: ${JSON.stringify(value)}.`).join(" ");

const COLUMNS = [
  { title: "Revision", cell: (row) => row.key },
  { title: "Time", class: "wide", cell: (row) => clock(row.time) },
  { title: "Change", class: "prose wide", cell: (row) => h("span", {}, row.name) },
];

export class Revisions {
  table = new Table(find("#revisions"), "revisions", 5);
  /** Each {key, name, time}: its number, its words and when it was made. */
  marks = [];

  reset() {
    this.table.reset();
    this.show({ revisions: [] });
  }

  show({ revisions }) {
    this.marks = revisions.filter(({ change }) => change).map(({ revision, time, change }) => ({ key: String(revision), name: inWords(change), time }));
    find("#revisions").hidden = !this.marks.length;
    this.table.show(COLUMNS, this.marks.toReversed());
  }
}
