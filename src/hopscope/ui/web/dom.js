// DOM construction and text formatting helpers.
// Strings are inserted only as text nodes, so user input and model output are never parsed as markup.

const SVG_TAGS = ["svg", "rect", "line", "text", "polyline", "circle", "title"];
let isBackgroundRender = false;

export const getElement = (id) => document.getElementById(id);
export const formatCount = (count, noun) => `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;
export const formatSigned = (number) => `${number < 0 ? "−" : "+"}${Math.abs(number).toFixed(1)}`;
export const formatPercent = (fraction) => `${100 * fraction}%`;
export const formatValue = (value) => (typeof value === "string" ? value : JSON.stringify(value));

// Flatten nested arrays, and drop the falsy values that conditional children leave (except the number 0).
const flattenChildren = (children) => children.flat(4).filter((child) => child || child === 0);

// Create an element. Attributes that are false, null or undefined are omitted; functions become event handlers.
export function createElement(tagName, attributes = {}, ...children) {
  const element = SVG_TAGS.includes(tagName)
    ? document.createElementNS("http://www.w3.org/2000/svg", tagName)
    : document.createElement(tagName);
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") element[name] = value;
    else if (value !== false && value !== undefined && value !== null) element.setAttribute(name, value);
  }
  element.append(...flattenChildren(children));
  return element;
}

// Return a function that finds the replacement of the focused control in `parent`: by id, or else by position.
function trackFocus(parent) {
  const control = document.activeElement;
  if (!parent.contains(control)) return () => null;
  const listPeers = () => [...parent.querySelectorAll(control.localName)];
  const index = listPeers().indexOf(control);
  return () => {
    if (control.isConnected) return control;
    if (control.id) return getElement(control.id);
    const peers = listPeers();
    const candidates = [peers[index], ...peers.toReversed()];
    return candidates.find((peer) => peer?.textContent === control.textContent);
  };
}

// Replace the children of `parent`, and restore keyboard focus.
// A background render skips a parent that contains an open <select>, since replacing it would close the menu.
export function setChildren(parent, ...children) {
  const nodes = flattenChildren(children);
  const isUnchanged =
    nodes.length === parent.childNodes.length && nodes.every((node, index) => node === parent.childNodes[index]);
  if (isUnchanged) return;
  if (isBackgroundRender && CSS.supports("selector(:open)") && parent.querySelector("select:open")) return;
  const findFocusedControl = trackFocus(parent);
  parent.replaceChildren(...nodes);
  findFocusedControl()?.focus({ preventScroll: true });
}

// Scroll the result of an action into view, unless its top is already in the upper half of the viewport.
export function reveal(element) {
  const { top } = element.getBoundingClientRect();
  if (top < 0 || top > innerHeight / 2) element.scrollIntoView({ block: "start" });
}

// Call `render` for an update that polling triggered, rather than the user.
export function renderInBackground(render) {
  isBackgroundRender = true;
  try {
    render();
  } finally {
    isBackgroundRender = false;
  }
}

export const createButton = (text, onclick, attributes) =>
  createElement("button", { type: "button", onclick, ...attributes }, text);
export const createTag = (text, className = "") => createElement("span", { class: `tag ${className}` }, text);
export const createNote = (...children) => createElement("p", { class: "note" }, children);

// Create a labelled <select>. `options` is a list of [value, text] pairs.
export function createSelect(label, options, selectedValue, onchange) {
  const id = `select-${label.replaceAll(" ", "-")}`;
  const optionElements = options.map(([value, text]) =>
    createElement("option", { value, selected: value === selectedValue }, text),
  );
  const select = createElement("select", { id, onchange: () => onchange(select.value) }, optionElements);
  return createElement("span", { class: "field" }, createElement("label", { for: id }, label), select);
}

export function showDialog(title, ...children) {
  const dialog = getElement("dialog");
  const closeButton = createButton("Close", () => dialog.close());
  setChildren(dialog, createElement("header", {}, createElement("h2", {}, title), closeButton), children);
  dialog.onclick = (event) => {
    if (event.target === dialog) dialog.close();
  };
  if (!dialog.open) dialog.showModal();
}

export function downloadJson(fileName, value) {
  const href = URL.createObjectURL(new Blob([JSON.stringify(value, null, 2)], { type: "application/json" }));
  createElement("a", { href, download: fileName }).click();
}
