// Commands for the reader to paste. The page changes nothing itself.

import { h, onPress } from "./dom.js";

const quoted = (word) => (/^[\w@%+=:,./-]+$/.test(word) ? word : `'${word.replaceAll("'", "'\\''")}'`);

/** A command that is already quoted, aimed at this server. After `--`, the option would be taken for an argument. */
function aimed(line) {
  const option = `--server ${quoted(location.origin + location.pathname.slice(0, -1))}`;
  const [program, verb, ...rest] = line.split(" ");
  return (rest.includes("--") ? [program, verb, option, ...rest] : [line, option]).join(" ");
}

export const command = (...words) => aimed(["fedbandit", ...words].map(quoted).join(" "));

export const copyable = (line) =>
  h("div", { class: "command" }, h("pre", {}, line), h("button", { type: "button", "aria-label": `Copy ${line}` }, "Copy"));

/** The server's words, with each of its `commands` that they quote made ready to copy in its place. */
export function withCommands(text, commands) {
  const line = commands.find((each) => text.includes(`\`${each}\`.`));
  if (!line) return text.trim() ? [text] : [];
  const [before, ...after] = text.split(`\`${line}\`.`).map((part) => withCommands(part, commands));
  return [...before, ...after.flatMap((part) => [copyable(aimed(line)), ...part])];
}

// navigator.clipboard is missing from a page served without TLS, as many on a private network are.
onPress(document, ".command button", (button) => {
  getSelection().selectAllChildren(button.previousElementSibling);
  if (document.execCommand("copy")) button.textContent = "Copied";
});
