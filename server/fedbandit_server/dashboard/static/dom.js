// Making and updating elements. Text only ever becomes text nodes, so no name can be read as markup.

export const find = (selector, within = document) => within.querySelector(selector);

/** An element. Attributes and children that are null, undefined or false are left out. */
export function h(tag, attributes = {}, ...children) {
  const element = document.createElement(tag);
  for (const [key, value] of Object.entries(attributes)) {
    if (present(value)) setAttribute(element, key, value);
  }
  element.append(...children.flat().filter(present));
  return element;
}

/** Give an element these children, changing only what differs, so that focus and selected text survive an update. */
export function fill(element, ...children) {
  patchChildren(element, h("div", {}, ...children));
}

/** A user's name for something, cut short where it is too long for a table. */
export const clipped = (name) => h("span", { class: "name clipped", title: name }, name);

export const badge = (tone, text) => h("span", { class: `badge ${tone}` }, text);

export const swatch = (colour) => h("span", { class: "swatch", style: `--colour: var(${colour})` });

const present = (value) => value !== null && value !== undefined && value !== false;

function setAttribute(element, key, value) {
  // The content security policy refuses a style attribute, but not the style object.
  if (key === "style") element.style.cssText = value;
  else element.setAttribute(key, value);
}

function patchChildren(old, fresh) {
  const wanted = [...fresh.childNodes];
  while (old.childNodes.length > wanted.length) old.lastChild.remove();
  wanted.forEach((node, i) => {
    const there = old.childNodes[i];
    if (!there) old.append(node);
    else if (there.isEqualNode(node)) return;
    else if (there.nodeName !== node.nodeName || node.nodeType === Node.TEXT_NODE) there.replaceWith(node);
    else patch(there, node);
  });
}

function patch(old, fresh) {
  for (const key of old.getAttributeNames()) {
    if (!fresh.hasAttribute(key)) old.removeAttribute(key);
  }
  for (const { name, value } of fresh.attributes) setAttribute(old, name, value);
  patchChildren(old, fresh);
}
