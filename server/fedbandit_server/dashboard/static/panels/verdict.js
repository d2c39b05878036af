// The verdict, the commands that it advises, and the notices that bear on it.

import { command, copyable, withCommands } from "../common/commands.js";
import { badge, fill, find, h } from "../common/dom.js";
import { counted, listed, whole } from "../common/format.js";

/** The arm to name, and what it is. */
export function headline({ finished, outcome, winner, leader }) {
  if (finished) return { arm: finished, state: "served", tone: "plain" };
  if (outcome === "changed") return { arm: leader, state: "leads after a change", tone: "warn" };
  if (winner !== null) return { arm: winner, state: "winner", tone: "good" };
  if (outcome === "tie") return { arm: leader, state: "tie", tone: "good" };
  return { arm: leader, state: "leader", tone: "open" };
}

const isAlone = (spec) => spec.arms.length - new Set([...spec.retired, ...(spec.paused ?? [])]).size === 1;

export function showVerdict(status) {
  const { tone, text } = status.stopping;
  const waiting = ["No agent has reported. Start each one with its site's file:", copyable(startCommand(status))];
  find("#verdict").className = `card verdict ${tone}`;
  fill(
    find("#verdict"),
    h("header", { "aria-live": "polite" }, h("h2", {}, title(status)), badge(tone, text)),
    h("div", { class: "message" }, status.view.agents ? withCommands(status.message, status.commands) : waiting),
  );
  fill(find("#notices"), notices(status));
}

function title(status) {
  const { spec } = status;
  const { arm, state } = headline({ ...status, finished: spec.finished });
  const name = h("span", { class: "name" }, arm);
  if (arm === null) return status.view.counts.some(Boolean) ? "No leader yet" : "No rewards yet";
  if (state === "served") return ["Finished on ", name];
  if (isAlone(spec)) return [name, " is the only arm in play"];
  if (spec.objective === "personal") return "Each site seeks its own best arm";
  return [name, { winner: " wins", tie: " ties" }[state] ?? " leads"];
}

function startCommand({ spec, agents }) {
  const pulls = spec.sync.mode === "lockstep";
  return command("agent", "FILE", "--name", agents[0]?.name ?? "NAME", ...(pulls ? [] : ["--listen", "127.0.0.1:8100"]));
}

const notice = (tone, lead, text) => h("div", { class: `notice ${tone}` }, h("strong", {}, lead), " ", text);

function notices(status) {
  const { view, absent_count: absent, warnings } = status;
  return [
    absent > 0 && view.agents > 0 && absences(status),
    ...warnings.map((warning) => notice("warn", "Warning.", withCommands(warning, status.commands))),
  ];
}

function absences({ agents, absent_count: absent, meeting }) {
  const absentees = agents.filter((agent) => agent.absent).map((agent) => agent.name);
  // Between any two meetings someone is awaited for a moment; that is news only when it is an absentee.
  const awaited = new Set(meeting?.waiting_for);
  const late = absentees.filter((name) => awaited.has(name));
  const whom = late.length === absentees.length ? (absent === 1 ? "it" : "them") : listed(late);
  const waiting = late.length ? ` Meeting ${whole((meeting.closed ?? -1) + 1)} is waiting for ${whom}.` : "";
  const lead = `${counted(absent, "agent")} ${absent === 1 ? "is" : "are"} absent:`;
  return notice("bad", lead, `${listed(absentees, absent)}.${waiting}`);
}
