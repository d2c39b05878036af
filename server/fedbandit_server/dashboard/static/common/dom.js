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

/**
 * Give an element these children, changing only what differs, so that focus and selected text survive an update.
 * Where every child has a `data-key`, each stays the same element wherever it moves.
 */
export function fill(element, ...children) {
  patchChildren(element, h("div", {}, ...children));
}

/** A user's name for something. It wraps and is never cut, as any part of it may be what tells it from another. */
export const label = (name) => h("span", { class: "name label" }, name);

export const badge = (tone, text) => h("span", { class: `badge ${tone}` }, text);

export const swatch = (colour) => h("span", { class: "swatch", style: `--colour: var(${colour})` });

/** Call `act` with the element that was pressed, for all within `parent` that match, now or later. */
export function onPress(parent, selector, act) {
  parent.addEventListener("click", ({ target }) => target.closest(selector) && act(target.closest(selector)));
}

const present = (value) => value !== null && value !== undefined && value !== false;

function setAttribute(element, key, value) {
  // The content security policy refuses a style attribute, but not the style object.
  if (key === "style") element.style.cssText = value;
  else element.setAttribute(key, value);
}

function patchChildren(old, fresh) {
  const wanted = [...fresh.childNodes];
  if (wanted.length && wanted.every((node) => node.dataset?.key !== undefined)) return patchKeyed(old, wanted);
  while (old.childNodes.length > wanted.length) old.lastChild.remove();
  wanted.forEach((node, i) => {
    const there = old.childNodes[i];
    if (!there) old.append(node);
    else if (there.isEqualNode(node)) return;
    else if (there.nodeName !== node.nodeName || node.nodeType === Node.TEXT_NODE) there.replaceWith(node);
    else patch(there, node);
  });
}

/** Moving an element drops its focus, so the one that has it stays, and the others move around it. */
function patchKeyed(parent, wanted) {
  const known = new Map([...parent.children].map((child) => [child.dataset.key, child]));
  const children = wanted.map((node) => {
    const there = known.get(node.dataset.key);
    if (there && !there.isEqualNode(node)) patch(there, node);
    return there ?? node;
  });
  for (const node of [...parent.childNodes]) if (!children.includes(node)) node.remove();
  if (children.every((child, i) => parent.children[i] === child)) return;
  const focused = children.findIndex((child) => child.contains(document.activeElement));
  children[focused]?.before(...children.slice(0, focused));
  parent.append(...children.slice(focused + 1));
}

function patch(old, fresh) {
  for (const key of old.getAttributeNames()) {
    if (!fresh.hasAttribute(key)) old.removeAttribute(key);
  }
  for (const { name, value } of fresh.attributes) setAttribute(old, name, value);
  patchChildren(old, fresh);
}
