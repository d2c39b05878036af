// The form for a token. A new one is tried first, and replaces the one that the tab holds only if the server takes it.

import { address } from "./address.js";
import { Refusal, read, token } from "./api.js";
import { fill, find } from "./common/dom.js";

const UNKNOWN = "The server does not know that token. It may be mistyped, or have been revoked.";
const REVOKED = "Your token has been revoked: it worked before, and the server no longer takes it. Ask for a new one.";

export class SignIn {
  #attempt = new AbortController();
  #locked = false;

  /** `done` is called when the form is no longer needed, and before that `changed` if there is a new token. */
  constructor(done, changed) {
    [this.done, this.changed] = [done, changed];
    find("#token").addEventListener("submit", (event) => {
      event.preventDefault();
      this.#submit(find("#secret").value.trim());
      event.target.reset();
    });
    find("#cancel").addEventListener("click", () => {
      this.#attempt.abort();
      if (this.#locked && address().name) location.hash = "#/";
      else done();
    });
  }

  /** `status` is that of the refusal that calls for the form, or null if the reader asked for it. */
  open(status) {
    const reasons = { 401: REVOKED, 403: "Your token does not open this page." };
    fill(find("#refusal"), token.get() && reasons[status]);
    if (status === 401) token.forget();
    this.#locked = status !== null;
    fill(find("#token h1"), token.get() ? "Use another token" : "This server needs a token");
    find("#cancel").hidden = !token.get();
  }

  async #submit(secret) {
    this.#attempt.abort();
    const { signal } = (this.#attempt = new AbortController());
    fill(find("#refusal"));
    const problem = await problemWith(secret, signal);
    if (signal.aborted) return;
    if (problem) return fill(find("#refusal"), problem, token.get() && " You are still signed in with your earlier token.");
    token.set(secret);
    this.changed();
    this.done();
  }
}

async function problemWith(secret, signal) {
  const { name } = address();
  try {
    await read(signal, name ? [name, "revisions"] : [], {}, secret);
  } catch (error) {
    if (!(error instanceof Refusal) || error.status >= 500) return "The server cannot check that token now. Try again.";
    if (error.status === 401) return UNKNOWN;
    if (error.status === 403) return "That token does not open this page.";
  }
  return null;
}
