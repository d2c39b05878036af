// The axis for estimates: one on which the arms that are well known can be told apart.

const ENOUGH = 100;
/** Positive values that span more than this ratio get a logarithmic axis. */
const WIDE = 20;

/**
 * Each series has `values`, and the `counts` of rewards behind them. A value that rests on few may be anything, such as
 * 100% after one click, so it does not stretch the axis; its line runs off the chart until it settles.
 */
export function estimateAxis(series, kind) {
  const least = Math.min(enough(series, kind), Math.max(...series.map(({ counts }) => counts.at(-1))) / 10);
  const values = series.flatMap(({ values, counts }) => values.filter((value, i) => value !== null && counts[i] >= least));
  const [low, high] = [Math.min(...values), Math.max(...values)];
  const formats = kind === "binary" ? { tickformat: "~%", hoverformat: ".3~p" } : { hoverformat: ",.5~r" };
  if (low > 0 && high > WIDE * low) {
    const tickformat = kind === "binary" ? "~p" : ",~r";
    const dtick = high > 1e4 * low ? undefined : "D2";
    return { ...formats, tickformat, dtick, type: "log", range: padded(Math.log10(low), Math.log10(high)) };
  }
  return { ...formats, type: "linear", range: high >= low ? padded(low, high) : undefined };
}

/** As for the verdict's leader: 100 rewards and, if they are binary, enough to expect ten of the rarer value. */
function enough(series, kind) {
  if (kind !== "binary") return ENOUGH;
  const total = (weight) => series.reduce((sum, line) => sum + line.counts.at(-1) * weight(line), 0);
  const rate = total(({ values }) => values.at(-1)) / total(() => 1);
  return Math.max(ENOUGH, 10 / Math.min(rate, 1 - rate) || 0);
}

function padded(low, high) {
  const room = (high - low || Math.abs(high) || 1) / 10;
  return [low - room, high + room];
}
