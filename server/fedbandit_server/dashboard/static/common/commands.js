// Commands for the reader to paste. The page changes nothing itself.

import { h, onPress } from "./dom.js";

const quoted = (word) => (/^[\w@%+=:,./-]+$/.test(word) ? word : `'${word.replaceAll("'", "'\\''")}'`);

/** A command that is already quoted, aimed at this server. */
export const aimed = (line) => `${line} --server ${quoted(location.origin + location.pathname.slice(0, -1))}`;

export const command = (...words) => aimed(["fedbandit", ...words].map(quoted).join(" "));

export const copyable = (line) =>
  h("div", { class: "command" }, h("pre", {}, line), h("button", { type: "button", "aria-label": `Copy ${line}` }, "Copy"));

// navigator.clipboard is missing from a page served without TLS, as many on a private network are.
onPress(document, ".command button", (button) => {
  getSelection().selectAllChildren(button.previousElementSibling);
  if (document.execCommand("copy")) button.textContent = "Copied";
});
