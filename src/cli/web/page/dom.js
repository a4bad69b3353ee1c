// Building elements, and bringing the screen up to date with them. A string only ever becomes a
// text node or an attribute's value.

import { visible } from "./format.js";

const SVG_TAGS = new Set(["svg", "path", "rect"]);
// These are set as properties, and so have to be copied by hand.
const PROPERTIES = ["onclick", "onchange", "onsubmit", "key"];

/** `h("a.quiet", { href }, "text")`. Attributes are optional, and `null` and `false` are left out. */
export function h(selector, ...children) {
  const [tag, ...classes] = selector.split(".");
  const element = SVG_TAGS.has(tag)
    ? document.createElementNS("http://www.w3.org/2000/svg", tag)
    : document.createElement(tag);
  element.classList.add(...classes);
  const attributes = children[0]?.constructor === Object ? children.shift() : {};
  for (const [name, value] of Object.entries(attributes)) {
    if (PROPERTIES.includes(name)) element[name] = value;
    else if (isGiven(value)) element.setAttribute(name, value === true ? "" : value);
  }
  for (const child of children.flat(Infinity).filter(isGiven)) {
    element.append(child instanceof Node ? child : visible(String(child)));
  }
  return element;
}

const isGiven = (value) => value !== null && value !== undefined && value !== false;

/** Makes `parent` hold `children`, and keeps the focus, selections, scrolling and typed text. */
export function draw(parent, ...children) {
  patchChildren(parent, h("div", children));
}

function patchChildren(parent, model) {
  const wanted = [...model.childNodes];
  const keys = new Set(wanted.map(identity));
  const spare = Map.groupBy(parent.childNodes, identity);
  // Removing first spares the rest a move, which would cost them the focus.
  for (const [key, nodes] of spare) if (!keys.has(key)) nodes.forEach((node) => node.remove());
  let next = parent.firstChild;
  for (const node of wanted) {
    const old = spare.get(identity(node))?.shift();
    if (old) patch(old, node);
    if (old && old === next) next = next.nextSibling;
    else parent.insertBefore(old ?? node, next);
  }
  while (parent.childNodes.length > wanted.length) parent.lastChild.remove();
}

const identity = (node) => `${node.nodeName} ${node.key ?? ""}`;

function patch(old, model) {
  if (old.nodeType === Node.TEXT_NODE) {
    // Appending keeps a selection in output that is still growing.
    if (model.data.startsWith(old.data)) old.appendData(model.data.slice(old.length));
    else old.data = model.data;
    return;
  }
  // Whether a <details> is open is up to the reader.
  for (const name of old.getAttributeNames()) {
    if (!model.hasAttribute(name) && name !== "open") old.removeAttribute(name);
  }
  for (const { name, value } of model.attributes) {
    if (old.getAttribute(name) !== value && name !== "open") old.setAttribute(name, value);
  }
  for (const name of PROPERTIES) old[name] = model[name];
  if (old.type === "checkbox") old.checked = model.checked;
  patchChildren(old, model);
}
