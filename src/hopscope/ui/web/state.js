// Page state: `data` comes from Python, and `view` holds the filters and selections.
// `view` is mirrored in the URL fragment, so it survives a reload and can be shared as a link.
import { getElement } from "./dom.js";

export const data = JSON.parse(getElement("data").textContent);
export const view = {};
let renderPage = () => {};

const parseFragment = () => Object.fromEntries(new URLSearchParams(location.hash.slice(1)));
const formatFragment = () => `#${new URLSearchParams(Object.entries(view).filter(([, value]) => value))}`;
export const findRun = (name) => data.runs.find((run) => run.name === name);
export const getSelectedRun = () => findRun(view.run) ?? findRun(data.run);
export const getBaselineRun = () => findRun(view.against) ?? findRun(data.against);
export const getComparedRuns = () => [...new Set([getBaselineRun(), getSelectedRun()].filter(Boolean))];
export const hasResultFilter = () => Boolean(view.result || view.cause);
export const getGroupKey = (grouping) => `by.${grouping.name}`;
export const getFilteredGroupings = () => data.groupings.filter((grouping) => view[getGroupKey(grouping)]);

// Apply `changes`, add a browser history entry, and render. With `replaceHistory`, the current entry is updated.
// Consecutive updates with the same `editName`, such as the keystrokes of one search, share one entry.
export function updateView(changes, { replaceHistory = false, editName = null } = {}) {
  Object.assign(view, changes);
  const isSameEdit = editName !== null && history.state?.editName === editName;
  if (replaceHistory || isSameEdit) history.replaceState(history.state ?? {}, "", formatFragment());
  else history.pushState({ editName }, "", formatFragment());
  renderPage();
}

// Load `view` from the URL, and call `render` now and after every change.
// `onOpenLink` is called first for a URL that the user opened or pasted, and not for Back, Forward or a reload.
export function startRouter(render, onOpenLink = () => {}) {
  renderPage = render;
  const loadView = () => {
    for (const key of Object.keys(view)) delete view[key];
    Object.assign(view, parseFragment());
    if (history.state === null) onOpenLink();
    updateView({}, { replaceHistory: true });
  };
  addEventListener("popstate", loadView);
  loadView();
}

// Write `changes` to the URL of the current history entry, without rendering.
export function amendLink(changes) {
  Object.assign(view, changes);
  history.replaceState(history.state ?? {}, "", formatFragment());
}
