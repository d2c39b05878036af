// What the experiment is, and its four totals.

import { fill, find, h } from "../common/dom.js";
import { bytes, day, whole } from "../common/format.js";

/** How much of the horizon has been played, from 0 to 1; null where there is no telling. */
export function progress({ spec, decisions }) {
  if (!spec.horizon || !spec.agents) return null;
  const removed = new Set(spec.removed);
  const playing = spec.agents.filter((agent) => !removed.has(agent.name ?? agent));
  const planned = playing.reduce((sum, agent) => sum + Math.floor(spec.horizon / (agent.gap ?? 1)), 0);
  return planned ? Math.min(1, decisions / planned) : null;
}

export function showTotals(status) {
  const { spec, view, traffic, absent_count: absent } = status;
  const facts = [
    status.first_report && `${day(status.first_report)} to ${day(status.last_report ?? status.first_report)}`,
    spec.policy.name,
    spec.sync.mode,
    `objective ${spec.objective}`,
    `${spec.reward.goal === "max" ? "higher" : "lower"} is better`,
    spec.privacy && `private, ε = ${spec.privacy.epsilon}`,
    spec.revision > 1 && `revision ${spec.revision}`,
  ];
  fill(find("#facts"), facts.filter(Boolean).map((fact) => h("li", {}, fact)));

  const [played, sent] = [progress(status), traffic.bytes_up + traffic.bytes_down];
  const observed = view.counts.reduce((sum, count) => sum + count, 0);
  const presence = absent ? `${whole(absent)} absent` : "none absent";
  fill(
    find("#totals"),
    total("Decisions", whole(status.decisions), played === null ? `${whole(observed)} observed` : `${Math.floor(100 * played)}% of the horizon`),
    total("Agents", whole(status.agent_count), view.agents ? presence : "none reporting", absent > 0 && view.agents > 0),
    total("Syncs", whole(traffic.syncs), traffic.syncs ? `${bytes(sent / traffic.syncs)} each` : "none yet"),
    total("Bytes", bytes(sent), `${bytes(traffic.bytes_up)} up`, false, `${bytes(traffic.bytes_down)} down`),
  );
}

const total = (title, figure, detail, alarming, more) =>
  h(
    "div",
    {},
    h("dt", {}, title),
    h("dd", { class: "figure" }, figure),
    h("dd", { class: alarming ? "quiet bad" : "quiet" }, detail),
    more && h("dd", { class: "quiet" }, more),
  );
