// Numbers, sizes and times as text.

const form = (options) => new Intl.NumberFormat("en", options).format;
const AGES = [["d", 86400], ["h", 3600], ["min", 60]];

export const whole = form({ maximumFractionDigits: 0 });
export const percent = form({ style: "percent", minimumFractionDigits: 1, maximumFractionDigits: 1 });
export const counted = (count, thing) => `${whole(count)} ${thing}${count === 1 ? "" : "s"}`;

export function bytes(count) {
  const power = Math.min(4, Math.floor(Math.log10(Math.max(1, count)) / 3));
  return power ? `${(count / 1000 ** power).toFixed(1)} ${" kMGT"[power]}B` : `${whole(count)} B`;
}

export function ago(seconds) {
  const [unit, size] = AGES.find(([, size]) => seconds >= 2 * size) ?? ["s", 1];
  return `${Math.floor(Math.max(0, seconds) / size)} ${unit} ago`;
}

/** A format for rewards with as many decimals as show two digits of `width`, whatever their units. */
export function resolving(width) {
  const decimals = Math.max(0, 1 - Math.floor(Math.log10(width)));
  if (!(width > 0 && width < Infinity && decimals <= 10)) return (value) => String(Number(value.toPrecision(4)));
  return form({ minimumFractionDigits: decimals, maximumFractionDigits: decimals });
}

/** Some names for a sentence, out of `total`. Each is isolated, so one written right to left moves no other. */
export function listed(names, total = names.length) {
  const some = names.slice(0, 6).map((name) => `\u2068${name}\u2069`);
  return some.join(", ") + (total > some.length ? ` and ${whole(total - some.length)} more` : "");
}

/** A command for the user to paste, aimed at this server. */
export function command(...words) {
  const quoted = (word) => (/^[\w@%+=:,./-]+$/.test(word) ? word : `'${word.replaceAll("'", "'\\''")}'`);
  const server = location.origin + location.pathname.slice(0, -1);
  return ["fedbandit", ...words, "--server", server].map(quoted).join(" ");
}
