// What the address says to show: #/ for the list, #/mirrors for an experiment, #/mirrors?since=24h for a period of it.

const UNITS = { s: 1, m: 60, min: 60, h: 3600, d: 86400, w: 604800 };
const RFC_3339 = /^\d{4}-\d\d-\d\d[T ]\d\d:\d\d(:\d\d(\.\d+)?)?(Z|[+-]\d\d:\d\d)$/i;

/** How long ago a text such as 2h says, in seconds; NaN for any other text. */
export function age(text) {
  const [, count, unit] = text.toLowerCase().match(/^(\d{1,9}(?:\.\d+)?) ?([a-z]+)$/) ?? [];
  return count * UNITS[unit];
}

/** Seconds since 1970, from those seconds, an RFC 3339 time or an age; NaN for any other text. */
export function moment(text = "") {
  if (/^\d{1,11}(\.\d+)?$/.test(text)) return Number(text);
  return RFC_3339.test(text) ? Date.parse(text.toUpperCase()) / 1000 : Date.now() / 1000 - age(text);
}

/** The experiment's name, "" for the list; and the period, as the server takes it. An end that makes no sense is dropped. */
export function address() {
  const [, path, query = ""] = location.hash.match(/^#?\/?([^?]*?)\/?(?:\?(.*))?$/);
  const { since, until } = Object.fromEntries(new URLSearchParams(query.replace(/(?<=\d)\+(?=\d\d:)/g, "%2B")));
  const period = Number.isNaN(moment(since)) ? {} : { since };
  if (moment(until) >= (moment(since) || 0)) period.until = until;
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
