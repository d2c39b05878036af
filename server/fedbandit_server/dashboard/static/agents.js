// The agents, absentees first, with their last syncs and their traffic.

import { badge, clipped, fill, find, h } from "./dom.js";
import { ago, bytes, whole } from "./format.js";
import { Table, numbers } from "./table.js";

export const MOST_AGENTS = 1000;

export class Agents {
  table = new Table(find("#agents"), "agents", 10);

  show({ agents, agent_count: count, time }) {
    const rest = ` These are the first ${whole(agents.length)} of ${whole(count)}; fedbandit status --csv --table agents has all.`;
    find("#agents").hidden = count === 0;
    fill(find("#agents p"), "Absentees first.", count > agents.length && rest);
    // Ages are by the server's clock, as this device's may be wrong.
    const silence = (agent) => time - (agent.last_sync ?? 0);
    this.table.show(
      [
        { title: "Agent", cell: label },
        numbers("Last sync", silence, (seconds) => (seconds === time ? "never" : ago(seconds))),
        numbers("Decisions", (agent) => agent.decisions, whole, true),
        numbers("Syncs", (agent) => agent.traffic.syncs, whole),
        numbers("Up", (agent) => agent.traffic.bytes_up, bytes),
        numbers("Down", (agent) => agent.traffic.bytes_down, bytes),
      ],
      agents,
    );
  }
}

const label = ({ name, absent, removed }) =>
  h("span", { class: "labelled" }, clipped(name), absent && badge("bad", "absent"), removed && badge("plain", "removed"));
