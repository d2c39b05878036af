// Reading the server's API. The token lives in this tab's storage, and travels only in a header.

const KEY = `fedbandit token for ${location.pathname}`;
const PATIENCE = 30_000;

/** A problem document from the server, as against no answer or a proxy's. */
export class Refusal extends Error {
  constructor({ status, detail }) {
    super(detail);
    this.status = status;
  }
}

/** By path, the last reply. The server answers with no body while that still holds. */
const replies = new Map();

export const token = {
  get: () => sessionStorage.getItem(KEY),
  set: (secret) => sessionStorage.setItem(KEY, secret),
  forget() {
    sessionStorage.removeItem(KEY);
    replies.clear();
  },
};

/** The document at /v1/experiments, or at the parts below it. A list in `query` repeats its key. */
export async function read(signal, parts = [], query = {}, secret = token.get()) {
  const url = new URL(["v1/experiments", ...parts.map(encodeURIComponent)].join("/"), location.href);
  url.search = new URLSearchParams(Object.entries(query).flatMap(([key, value]) => [value].flat().map((each) => [key, each])));
  const last = replies.get(url.pathname);
  const reply = await fetch(url, {
    headers: { ...(secret && { authorization: `Bearer ${secret}` }), ...(last?.etag && { "if-none-match": last.etag }) },
    cache: "no-store",
    signal: AbortSignal.any([signal, AbortSignal.timeout(PATIENCE)]),
  });
  if (reply.status === 304) return { ...JSON.parse(last.text), time: Number(reply.headers.get("fedbandit-time")) };
  if (reply.ok) {
    const text = await reply.text();
    replies.set(url.pathname, { etag: reply.headers.get("etag"), text });
    return JSON.parse(text);
  }
  if (reply.headers.get("content-type") === "application/problem+json") throw new Refusal(await reply.json());
  throw new Error(`it answered ${reply.status}`);
}
