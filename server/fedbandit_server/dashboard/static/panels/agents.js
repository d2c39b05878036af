// The agents, absentees first, with their last syncs and their traffic.

import { badge, find, h, label } from "../common/dom.js";
import { ago, bytes, clock, counted, whole } from "../common/format.js";
import { Table, numbers } from "../common/table.js";

/** The status lists this many. The server finds any other by name. */
const MOST_AGENTS = 1000;
/** While the table shows only its first page, so many are kept up to date; and the rest after so many milliseconds. */
const [FIRST_AGENTS, STALE] = [20, 60_000];
/** Milliseconds without a key, after which the server is asked. */
const TYPING = 250;

export class Agents {
  #status = null;
  #found = null;
  #typing;
  #whole = null;

  constructor(refresh) {
    this.table = new Table(find("#agents"), "agents", 10, () => {
      if (!this.#status) return;
      this.show(this.#status);
      clearTimeout(this.#typing);
      if (this.query(this.#status)) this.#typing = setTimeout(refresh, TYPING);
    });
  }

  reset() {
    this.table.reset();
    this.#status = this.#found = null;
  }

  /** The status, with all the agents that the table lists. `read` fetches one with so many agents. */
  async completed(read) {
    const known = this.#whole;
    if (known && !this.table.inUse && performance.now() < known.at + STALE) {
      const status = await read(FIRST_AGENTS);
      if (status.agents.length === status.agent_count) return status;
      if (["id", "agent_count", "absent_count"].every((key) => status[key] === known.status[key])) {
        return { ...status, agents: updated(known.status.agents, status.agents), sites: updated(known.status.sites, status.sites) };
      }
    }
    this.#whole = { status: await read(MOST_AGENTS), at: performance.now() };
    return this.#whole.status;
  }

  /** What to ask the server, if the reader seeks a name that the status may not list. */
  query({ agents, agent_count: count }) {
    return count > agents.length && this.table.wanted ? { agents: MOST_AGENTS, find: this.table.wanted } : null;
  }

  showFound(text, { agents }) {
    this.#found = { text, agents };
    this.show(this.#status);
  }

  show(status) {
    const { spec, agent_count: count, time, other_traffic: other } = (this.#status = status);
    const asking = this.query(status);
    const answered = asking && this.#found?.text === asking.find;
    const agents = answered ? this.#found.agents : status.agents;
    const unlisted = count > agents.length && agents.length === MOST_AGENTS;
    find("#agents").hidden = count === 0 && !other.bytes_up;
    this.table.show(
      [
        { title: status.sites.length ? "Site" : "Agent", cell: (row) => (row.children ? siteLabel(row) : agentLabel(row, spec)) },
        // Ages are by the server's clock, as this device's may be wrong.
        { ...numbers("Last sync", (agent) => time - (agent.last_sync ?? 0)), class: "number double", cell: (agent) => lastSync(agent, time) },
        agents.some((agent) => agent.version) && { title: "Version", cell: (agent) => agent.version ?? "–" },
        numbers("Decisions", (agent) => agent.decisions ?? null, whole),
        numbers("Syncs", (agent) => agent.traffic.syncs, whole),
        numbers("Up", (agent) => agent.traffic.bytes_up, bytes),
        numbers("Down", (agent) => agent.traffic.bytes_down, bytes),
      ],
      answered ? agents : bySite(status),
      {
        order: "Absentees first.",
        about: unlisted ? `Only the first ${whole(agents.length)} are listed and sorted; a search covers all ${whole(count)}.` : "",
        footer: remainders(status),
        total: count,
        nothing: asking && !answered ? "Searching…" : count ? "No match" : "None has reported",
      },
    );
  }
}

function updated(rows, fresh) {
  const byName = new Map(fresh.map((row) => [row.name, row]));
  return rows.map((row) => byName.get(row.name) ?? row);
}

/** A site of several agents takes the place of its first, with all of them as its children. */
function bySite({ agents, sites }) {
  const rows = new Map(sites.map((site) => [site.name, { ...site, key: `\n${site.name}`, children: [] }]));
  for (const agent of agents) rows.get(agent.site)?.children.push(agent);
  return [...new Set(agents.map((agent) => rows.get(agent.site) ?? agent))];
}

const siteLabel = ({ name, agent_count: count, absent_count: absent }) =>
  h("span", { class: "labelled" }, label(name), badge("plain", counted(count, "agent")), absent > 0 && badge(absent === count ? "bad" : "warn", `${whole(absent)} absent`));

function agentLabel({ name, absent, removed, revision }, spec) {
  const behind = !removed && revision != null && revision < spec.revision;
  const badges = [absent && badge("bad", "absent"), removed && badge("plain", "removed"), behind && badge("warn", `on revision ${revision}`)];
  return h("span", { class: "labelled" }, label(name), badges);
}

function lastSync({ last_sync: last }, now) {
  if (last === undefined) return "–";
  if (last === null) return "never";
  return [ago(now - last), " ", h("time", { class: "quiet", datetime: new Date(1000 * last).toISOString() }, clock(last))];
}

/** The rows that it takes for the table to add up to the totals. */
function remainders({ agents, agent_count: count, traffic, other_traffic: other }) {
  const rest = (key) => agents.reduce((left, agent) => left - agent.traffic[key], traffic[key] - other[key]);
  const unlisted = Object.fromEntries(["syncs", "bytes_up", "bytes_down"].map((key) => [key, rest(key)]));
  return [
    count > agents.length && { name: `${whole(count - agents.length)} more, not listed`, traffic: unlisted },
    other.bytes_up > 0 && { name: "Refused, or not yet reporting", traffic: other },
  ].filter(Boolean);
}
