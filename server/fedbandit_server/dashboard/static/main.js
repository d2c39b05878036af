// Which page shows, keeping it up to date, and what happens when the server refuses or is away.

import { address, linkTo } from "./address.js";
import { Refusal, read, token } from "./api.js";
import { fill, find, h } from "./common/dom.js";
import { clock } from "./common/format.js";
import { ExperimentPage } from "./experiment.js";
import { resetList, showList } from "./list.js";
import { leavePosition, returnToPosition } from "./scrolling.js";
import { SignIn } from "./signin.js";

const PAGES = ["loading", "token", "missing", "list", "experiment"];
const [SHORTEST_PAUSE, LONGEST_PAUSE] = [1500, 15_000];
/** The pause is this many times what an update usually takes, so a large experiment costs its server little. */
const SPARING = 8;
/** And at least this part of the time since the reader last did anything. */
const IDLING = 1 / 10;
/** An update that takes longer gets a banner. With the shortest pause before it, that is within 5 s of the last figures. */
const STALLED = 3000;

const experimentPage = new ExperimentPage(refresh);
const signIn = new SignIn(navigate, wipe);
let visit = new AbortController();
let timer;
let showing = null;
/** The address whose page was last asked for, and when its figures last came. */
let [opened, updated] = [null, null];
/** What the last few updates took. The quickest counts as usual, so that one stall slows no later update. */
let durations = [];
let touched = 0;

/** Figures never stay under an address that is not theirs, even if the server does not answer for the new one. */
function navigate() {
  const { name, period } = address();
  leavePosition();
  touched = performance.now();
  if (name !== opened?.name || showing?.page === "token") {
    [updated, durations] = [null, [0, 0, 0]];
    fill(find("#updated"));
    fill(find("#loading h1"), name || "Experiments");
    show("loading", name || "Experiments");
  }
  opened = { name, period };
  experimentPage.choose(period);
  refresh();
}

/** What one token has opened is not for the next. */
function wipe() {
  experimentPage.reset();
  resetList();
}

function stop() {
  clearTimeout(timer);
  visit.abort();
}

async function refresh() {
  stop();
  const { signal } = (visit = new AbortController());
  const began = performance.now();
  const stall = setTimeout(() => signal.aborted || showTrouble("The server is slow to answer.", "Still waiting…"), STALLED);
  try {
    await update(signal);
    returnToPosition();
    durations = [...durations.slice(1), performance.now() - began];
    updated = clock(Date.now() / 1000);
    fill(find("#updated"), `Updated ${updated}`);
    find("#trouble").hidden = true;
  } catch (error) {
    if (signal.aborted) return;
    const status = error instanceof Refusal ? error.status : null;
    if (status === 401 || status === 403) return askForToken(status);
    if ((status === 404 || status === 422) && opened.name) showMissing();
    else showTrouble(status ? `The server cannot answer: ${error.message}.` : "The server cannot be reached.", "Trying again…");
    if (!status) console.warn(error);
  } finally {
    clearTimeout(stall);
  }
  const pause = Math.min(LONGEST_PAUSE, Math.max(SHORTEST_PAUSE, SPARING * Math.min(...durations), IDLING * (performance.now() - touched)));
  if (!signal.aborted && !document.hidden) timer = setTimeout(refresh, pause);
}

async function update(signal) {
  const { name, period } = opened;
  if (name) return experimentPage.update(name, period, signal, () => show("experiment", name));
  const { experiments } = await read(signal);
  if (experiments.length === 1 && !location.hash) {
    history.replaceState(history.state, "", linkTo(experiments[0].name));
    opened = address();
    return update(signal);
  }
  showList(experiments);
  show("list", "Experiments");
}

function show(page, title) {
  find("#account").hidden = !token.get();
  if (showing?.page === page && showing.title === title) return;
  for (const id of PAGES) find(`#${id}`).hidden = id !== page;
  document.title = `${title} · fedbandit`;
  if (showing) find(`#${page} h1`).focus();
  showing = { page, title };
}

function showMissing() {
  fill(find("#missing .name"), opened.name);
  find("#trouble").hidden = true;
  show("missing", "No such experiment");
}

function showTrouble(cause, next) {
  fill(find("#trouble"), h("strong", {}, cause), updated && ` What you see is from ${updated}.`, ` ${next}`);
  find("#trouble").hidden = false;
}

function askForToken(status) {
  stop();
  signIn.open(status);
  if (!token.get()) wipe();
  fill(find("#updated"));
  find("#trouble").hidden = true;
  show("token", "Token");
  find("#secret").focus();
}

find("#change").addEventListener("click", () => askForToken(null));
find("#forget").addEventListener("click", () => {
  token.forget();
  askForToken(null);
});
addEventListener("hashchange", navigate);
for (const type of ["pointermove", "pointerdown", "keydown", "scroll"]) addEventListener(type, () => (touched = performance.now()));
document.addEventListener("visibilitychange", () => {
  if (document.hidden) clearTimeout(timer);
  else if (showing.page !== "token") refresh();
});
navigate();
