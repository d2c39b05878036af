// Numbers, sizes, times and names as text.

const form = (options) => new Intl.NumberFormat("en", options).format;
const AGES = [["d", 86400], ["h", 3600], ["min", 60]];
const MOST_DECIMALS = 12;
const SHORT_NAME = 16;

export const whole = form({ maximumFractionDigits: 0 });
export const counted = (count, thing) => `${whole(count)} ${thing}${count === 1 ? "" : "s"}`;

/** A part of a whole. Only none reads as 0, and only all as 100. */
export function share(part) {
  if (part > 0 && part < 0.0005) return "<0.1%";
  return part < 1 && part >= 0.9995 ? ">99.9%" : `${(100 * part).toFixed(1)}%`;
}

export function bytes(count) {
  if (count < 999.5) return `${whole(count)} B`;
  const power = [1, 2, 3].find((each) => count / 1000 ** each < 999.95) ?? 4;
  return `${(count / 1000 ** power).toFixed(1)} ${" kMGT"[power]}B`;
}

export function ago(seconds) {
  const [unit, size] = AGES.find(([, size]) => seconds >= 2 * size) ?? ["s", 1];
  return `${Math.floor(Math.max(0, seconds) / size)} ${unit} ago`;
}

export const day = (seconds) => new Date(1000 * seconds).toLocaleString("en", { dateStyle: "medium", timeStyle: "short", hourCycle: "h23" });

/** A time, from seconds since 1970, on the reader's own clock; with its date unless that is today's. */
export function clock(seconds) {
  const [time, today] = [new Date(1000 * seconds), new Date()];
  const year = time.getFullYear() === today.getFullYear() ? undefined : "numeric";
  const date = time.toDateString() === today.toDateString() ? "" : `${time.toLocaleDateString("en", { year, month: "short", day: "numeric" })}, `;
  return date + time.toLocaleTimeString("en", { hourCycle: "h23" });
}

/**
 * Formats for the values of a reward or a metric of this kind; a binary one's are in per cent. They have the decimals
 * that show two digits of the narrowest of the `intervals`, and more until no two values of a pair in `apart` that
 * differ read the same, and each of the `values` shows two digits.
 */
export function rewardFormats(kind, intervals = [], apart = [], values = []) {
  const [factor, unit, step, fewest] = kind === "binary" ? [100, "%", "\u00a0pt", 1] : [1, "", "", 0];
  const known = (pairs) => pairs.filter(([a, b]) => a != null && b != null && a !== b).map((pair) => pair.map((end) => factor * end));
  const narrowest = known(intervals).reduce((least, [low, high]) => Math.min(least, high - low), Infinity);
  const needed = values.map((value) => decimalsFor(factor * value, narrowest < Infinity ? 2 : 3));
  if (narrowest < Infinity) needed.push(decimalsFor(narrowest, 2));
  let decimals = needed.length ? needed.reduce((most, each) => Math.max(most, each), fewest) : null;
  for (const [a, b] of known(apart)) {
    while (decimals !== null && decimals < MOST_DECIMALS && Number(a.toFixed(decimals)) === Number(b.toFixed(decimals))) decimals += 1;
  }
  const text = (value, suffix, signDisplay = "negative") => {
    if (value == null) return "–";
    const places = decimals ?? decimalsFor(factor * value, 3);
    if (places > MOST_DECIMALS) return (factor * value).toExponential(2) + suffix;
    return (factor * value).toLocaleString("en", { minimumFractionDigits: places, maximumFractionDigits: places, signDisplay }) + suffix;
  };
  const between = (end) => (low, high) => (low == null || high == null ? "none yet" : `${end(low)} to ${end(high)}`);
  return {
    estimate: (value) => text(value, unit),
    interval: between((value) => text(value, unit)),
    difference: (value) => text(value, step, "exceptZero"),
    differences: (low, high) => between((value) => text(value, "", "exceptZero"))(low, high) + (low == null || high == null ? "" : step),
    /** A value that the user has set, such as a limit. It is never rounded. */
    setting(value, isDifference) {
      const places = Math.min(decimals ?? 0, MOST_DECIMALS);
      return (factor * value).toLocaleString("en", { minimumFractionDigits: places, maximumFractionDigits: MOST_DECIMALS }) + (isDifference ? step : unit);
    },
  };
}

/** The formats that every table has for the experiment's reward. */
export const formatsOf = ({ spec, intervals, estimates }) => rewardFormats(spec.reward.kind, intervals, nearestEnds(intervals), estimates.filter(Boolean));

/** Each upper end with the next lower end above it. If those read apart, so do all intervals that are clear of each other. */
function nearestEnds(intervals) {
  const ends = intervals.flatMap(([low, high]) => (low === null ? [] : [[low, "low"], [high, "high"]])).sort(([a], [b]) => a - b);
  return ends.flatMap(([value, kind], i) => (kind === "high" && ends[i + 1]?.[1] === "low" ? [[value, ends[i + 1][0]]] : []));
}

export const lift = form({ style: "percent", signDisplay: "exceptZero", minimumFractionDigits: 1, maximumFractionDigits: 1 });

const decimalsFor = (value, digits) => (value ? Math.max(0, digits - 1 - Math.floor(Math.log10(Math.abs(value)))) : 0);

/** "95%", as the experiment's intervals are. */
export const confidence = (spec) => `${Number((100 * (spec.verdict?.confidence ?? 0.95)).toPrecision(12))}%`;

/** A name for a sentence. It is isolated, so one written right to left moves no other. */
export const named = (name) => `\u2068${name}\u2069`;

/** Some names for a sentence, out of `total`. */
export function listed(names, total = names.length) {
  const some = names.slice(0, 6).map(named);
  return some.join(", ") + (total > some.length ? ` and ${whole(total - some.length)} more` : "");
}

/** Names for where there is little room. Long ones lose the first words that all of the long ones share. */
export function shortened(names) {
  const words = (name) => name.split(/(?<=[\s/_.:-])/u);
  const long = names.filter((name) => name.length > SHORT_NAME).map(words);
  let shared = 0;
  while (long.length > 1 && long.every((each) => shared < each.length - 1 && each[shared] === long[0][shared])) shared += 1;
  return names.map((name) => (shared && name.length > SHORT_NAME ? `…${words(name).slice(shared).join("")}` : name));
}
