// Back and Forward return to where the reader was. The browser cannot do that, as a page is empty until its data come.

const positions = new Map();
let [entry, awaited] = [null, null];

history.scrollRestoration = "manual";

/** Call it when the address has changed, before the page does. */
export function leavePosition() {
  if (awaited === null) positions.set(entry, scrollY);
  if (!history.state) history.replaceState({ entry: Math.random() }, "");
  entry = history.state.entry;
  awaited = positions.get(entry) ?? null;
}

/** Call it once the page has all its parts. */
export function returnToPosition() {
  if (awaited !== null) scrollTo(0, awaited);
  awaited = null;
}
