// What the address says to show: #/ for the list, #/mirrors for an experiment, #/mirrors?since=24h for a period of it.

const MOMENT = /^\d{1,11}(\.\d+)?$/;
const AGE = /^\d{1,4}[smhdw]$/;

/** The experiment's name, "" for the list; and the period, as the server takes it. One that makes no sense is dropped. */
export function address() {
  const [, path, query] = location.hash.match(/^#?\/?([^?]*?)\/?(?:\?(.*))?$/);
  const { since = "", until = "" } = Object.fromEntries(new URLSearchParams(query));
  const period = MOMENT.test(since) || AGE.test(since) ? { since } : {};
  if (MOMENT.test(since) && MOMENT.test(until) && Number(until) >= Number(since)) period.until = until;
  return { name: decoded(path), period };
}

export function linkTo(name, period = {}) {
  const query = String(new URLSearchParams(period));
  return `#/${encodeURIComponent(name)}${query && "?"}${query}`;
}

function decoded(text) {
  try {
    return decodeURIComponent(text);
  } catch {
    return text;
  }
}
