// Which page shows, keeping it up to date, and what happens when the server refuses or is away.

import { Refusal, read, token } from "./api.js";
import { fill, find, h } from "./dom.js";
import { ExperimentPage } from "./experiment.js";
import { showList } from "./list.js";

const PAGES = ["token", "missing", "list", "experiment"];
const PAUSE = 1500;
/** The pause is at least this many times what an update took, so a large experiment costs its server little. */
const SPARING = 8;

const experimentPage = new ExperimentPage(refresh);
let visit = new AbortController();
let timer;
let showing = null;
let updated = null;

/** The experiment that the address names, as in #/mirrors; "" for the list. */
function named() {
  const name = location.hash.slice(2);
  try {
    return decodeURIComponent(name);
  } catch {
    return name;
  }
}

async function refresh() {
  clearTimeout(timer);
  visit.abort();
  const { signal } = (visit = new AbortController());
  const began = performance.now();
  let pause = PAUSE;
  try {
    await update(named(), signal);
    pause = Math.max(PAUSE, SPARING * (performance.now() - began));
    updated = new Date().toLocaleTimeString("en", { hourCycle: "h23" });
    fill(find("#updated"), `Updated ${updated}`);
    find("#trouble").hidden = true;
  } catch (error) {
    if (signal.aborted) return;
    if (error instanceof Refusal && [401, 403].includes(error.status)) return askForToken(error);
    if (error instanceof Refusal && [404, 422].includes(error.status) && named()) showMissing();
    else showTrouble(error);
  }
  if (!signal.aborted && !document.hidden) timer = setTimeout(refresh, pause);
}

async function update(name, signal) {
  if (name) return experimentPage.update(name, signal, () => show("experiment", name));
  const { experiments } = await read(signal);
  if (experiments.length === 1 && !location.hash) {
    history.replaceState(null, "", `#/${encodeURIComponent(experiments[0].name)}`);
    return update(named(), signal);
  }
  showList(experiments);
  show("list", "Experiments");
}

function show(page, title) {
  find("#forget").hidden = !token.get();
  if (showing === `${page} ${title}`) return;
  for (const id of PAGES) find(`#${id}`).hidden = id !== page;
  document.title = `${title} · fedbandit`;
  if (showing) find(`#${page} h1`).focus();
  showing = `${page} ${title}`;
}

function showMissing() {
  fill(find("#missing .name"), named());
  find("#trouble").hidden = true;
  show("missing", "No such experiment");
}

function showTrouble(error) {
  const cause = error instanceof Refusal ? `The server cannot answer: ${error.message}.` : "The server cannot be reached.";
  const age = updated ? ` What you see is from ${updated}.` : "";
  if (!(error instanceof Refusal)) console.warn(error);
  fill(find("#trouble"), h("strong", {}, cause), `${age} Trying again…`);
  find("#trouble").hidden = false;
}

function askForToken({ status }) {
  const reason = status === 401 ? "The server does not know that token." : "That token does not open this page.";
  fill(find("#refusal"), token.get() && reason);
  if (status === 401) token.forget();
  updated = null;
  fill(find("#updated"));
  find("#trouble").hidden = true;
  show("token", "Token");
  find("#secret").focus();
}

find("#token").addEventListener("submit", (event) => {
  event.preventDefault();
  token.set(find("#secret").value.trim());
  event.target.reset();
  refresh();
});
find("#forget").addEventListener("click", () => {
  token.forget();
  location.reload();
});
addEventListener("hashchange", refresh);
document.addEventListener("visibilitychange", () => {
  if (!document.hidden && find("#token").hidden) refresh();
});
refresh();
