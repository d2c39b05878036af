// The verdict, and the notices that bear on it.

import { badge, fill, find, h } from "./dom.js";
import { command, counted, listed, whole } from "./format.js";
import { progress } from "./totals.js";

/** The arm to name, and what it is. */
export function headline({ finished, outcome, winner, leader }) {
  if (finished) return { arm: finished, state: "served", tone: "plain" };
  if (winner !== null) return { arm: winner, state: "winner", tone: "good" };
  if (outcome === "tie") return { arm: leader, state: "tie", tone: "good" };
  return { arm: leader, state: "leader", tone: "open" };
}

export function showVerdict(status) {
  const { arm, state } = headline({ ...status, finished: status.spec.finished });
  const name = h("span", { class: "name" }, arm);
  const words = { served: ["Finished on ", name], winner: [name, " wins"], tie: [name, " ties"], leader: [name, " leads"] };
  const [tone, advice] = adviceOn(status);
  find("#verdict").className = `card verdict ${tone}`;
  fill(
    find("#verdict"),
    h("header", { "aria-live": "polite" }, h("h2", {}, arm === null ? "No rewards yet" : words[state]), badge(tone, advice)),
    h("p", {}, status.view.agents ? status.message : "No agent has reported. Start each one with its site's file:"),
    !status.view.agents && h("pre", {}, startCommand(status)),
  );
  fill(find("#notices"), notices(status));
}

function adviceOn(status) {
  if (status.spec.finished) return ["plain", "No longer exploring"];
  if (!status.view.agents) return ["plain", "Waiting for agents"];
  // Under this objective no one arm is the answer, so there is never a winner to stop on.
  if (status.spec.objective === "personal") return ["open", "Each site has its own"];
  if (status.outcome === "running") return progress(status) === 1 ? ["warn", "Ended with no winner"] : ["open", "Too early to stop"];
  if (status.warnings.length) return ["warn", "Read the warning first"];
  if (progress(status) === 1) return ["good", `Ended with a ${status.outcome}`];
  return status.absent_count ? ["warn", "Check the absentees first"] : ["good", "Safe to stop"];
}

function startCommand({ spec, agents }) {
  const pulls = spec.sync.mode === "lockstep";
  return command("agent", "FILE", "--name", agents[0]?.name ?? "NAME", ...(pulls ? [] : ["--listen", "127.0.0.1:8100"]));
}

function notices({ view, agents, absent_count: absent, meeting, warnings }) {
  const notice = (tone, lead, text) => h("p", { class: `notice ${tone}` }, h("strong", {}, lead), ` ${text}`);
  const found = warnings.map((warning) => notice("warn", "Warning.", warning));
  if (absent && view.agents) {
    const absentees = agents.filter((agent) => agent.absent).map((agent) => agent.name);
    // Between any two meetings someone is awaited for a moment; that is news only when it is an absentee.
    const awaited = new Set(meeting?.waiting_for);
    const late = absentees.filter((name) => awaited.has(name));
    const whom = late.length === absentees.length ? (absent === 1 ? "it" : "them") : listed(late);
    const waiting = late.length ? ` Meeting ${whole((meeting.closed ?? -1) + 1)} is waiting for ${whom}.` : "";
    const lead = `${counted(absent, "agent")} ${absent === 1 ? "is" : "are"} absent:`;
    found.unshift(notice("bad", lead, `${listed(absentees, absent)}.${waiting}`));
  }
  return found;
}
