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

export const token = {
  get: () => sessionStorage.getItem(KEY),
  set: (secret) => sessionStorage.setItem(KEY, secret),
  forget: () => sessionStorage.removeItem(KEY),
};

/** The document at /v1/experiments, or at the parts below it. A list in `query` repeats its key. */
export async function read(signal, parts = [], query = {}, secret = token.get()) {
  const url = new URL(["v1/experiments", ...parts.map(encodeURIComponent)].join("/"), location.href);
  url.search = new URLSearchParams(Object.entries(query).flatMap(([key, value]) => [value].flat().map((each) => [key, each])));
  const reply = await fetch(url, {
    headers: secret ? { authorization: `Bearer ${secret}` } : {},
    cache: "no-store",
    signal: AbortSignal.any([signal, AbortSignal.timeout(PATIENCE)]),
  });
  if (reply.ok) return reply.json();
  if (reply.headers.get("content-type") === "application/problem+json") throw new Refusal(await reply.json());
  throw new Error(`it answered ${reply.status}`);
}
