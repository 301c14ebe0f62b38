// Filters the questions by text, result, cause and group, and renders the filter controls.
import { createButton, createElement, createSelect, getElement, reveal, setChildren } from "./dom.js";
import {
  data,
  getBaselineRun,
  getFilteredGroupings,
  getGroupKey,
  getSelectedRun,
  hasResultFilter,
  updateView,
  view,
} from "./state.js";

const RESULT_FILTERS = {
  right: (result) => result?.score >= 1,
  wrong: (result) => (result?.score ?? 1) < 1,
  fixed: (result, baselineResult) => computeScoreChange(result, baselineResult) > 0,
  broken: (result, baselineResult) => computeScoreChange(result, baselineResult) < 0,
  errors: (result) => result?.error,
  cut: (result) => result?.truncated,
  "not run": (result) => !result,
};
const PAIRED_FILTER_NAMES = ["fixed", "broken"];
const BUILT_IN_GROUPINGS = ["hops", "type"];
const searchInput = createElement("input", {
  id: "search",
  type: "search",
  "aria-label": "Search",
  placeholder: "Search questions, answers and errors",
  oninput: () => updateView({ text: searchInput.value, page: "" }, { editName: "search" }),
});

export const getChartedGrouping = () => data.groupings.find(({ name }) => name === view.group) ?? data.groupings[0];

// Return the run whose causes are shown: the selected one, or else the baseline if only that has a diagnosis.
export const getDiagnosedRun = () => [getSelectedRun(), getBaselineRun()].find((run) => run?.causes);

function computeScoreChange(result, baselineResult) {
  if (!result || !baselineResult || result.error || baselineResult.error) return 0;
  return result.score - baselineResult.score;
}

function buildSearchText(question) {
  const { id, images, gold, choices, groups, metadata } = question;
  const responses = [...Object.values(question.results), ...question.annotations];
  const responseTexts = responses.map(({ answer, path, error, diagnosis }) => [answer, path, error, diagnosis?.cause]);
  const labels = Object.values({ ...metadata, ...groups });
  return [id, images, question.question, gold, choices, labels, responseTexts].flat(4).join("\n").toLowerCase();
}

export function filterQuestions() {
  const runName = getSelectedRun()?.name;
  const baselineName = getBaselineRun()?.name;
  const diagnosedName = getDiagnosedRun()?.name;
  const groupings = getFilteredGroupings();
  const resultFilter = RESULT_FILTERS[view.result];
  const query = view.text?.trim().toLowerCase();
  return data.questions.filter(
    (question) =>
      groupings.every((grouping) => question.groups[grouping.name] === view[getGroupKey(grouping)]) &&
      (!resultFilter || resultFilter(question.results[runName], question.results[baselineName])) &&
      (!view.cause || !diagnosedName || question.results[diagnosedName]?.diagnosis?.cause === view.cause) &&
      (!query || buildSearchText(question).includes(query)),
  );
}

// Replace all filters with `filters`, and scroll to the list. So the list has exactly the questions that were counted.
export function showQuestions(filters) {
  const groupFilters = Object.fromEntries(data.groupings.map((grouping) => [getGroupKey(grouping), ""]));
  updateView({ ...groupFilters, text: "", result: "", cause: "", page: "", ...filters });
  reveal(getElement("questions"));
}

function renderFilterSelect(label, names, viewKey) {
  const options = [["", "any"], ...names.map((name) => [name, name])];
  return createSelect(label, options, view[viewKey], (value) => updateView({ [viewKey]: value, page: "" }));
}

function renderGroupSelect(grouping) {
  const viewKey = getGroupKey(grouping);
  const isShown = BUILT_IN_GROUPINGS.includes(grouping.name) || grouping === getChartedGrouping() || view[viewKey];
  const groupNames = grouping.groups.map(({ name }) => name);
  return isShown && renderFilterSelect(grouping.name, groupNames, viewKey);
}

function renderBoxToggle() {
  const onchange = () => updateView({ boxes: view.boxes ? "" : "hidden" }, { replaceHistory: true });
  const checkbox = createElement("input", { id: "boxes", type: "checkbox", checked: !view.boxes, onchange });
  return createElement("label", {}, checkbox, " Boxes");
}

function clearFilters() {
  showQuestions({});
  searchInput.focus({ preventScroll: true });
}

export function renderFilters() {
  const form = getElement("filters");
  if (!searchInput.isConnected) form.append(searchInput, createElement("span", { id: "filter-controls" }));
  if (searchInput.value !== (view.text ?? "")) searchInput.value = view.text ?? "";
  form.onsubmit = (event) => event.preventDefault();
  const isAvailable = (name) => data.runs.length > 1 || !PAIRED_FILTER_NAMES.includes(name);
  const causes = getDiagnosedRun()?.causes;
  const isFiltered = view.text || hasResultFilter() || getFilteredGroupings().length > 0;
  setChildren(
    getElement("filter-controls"),
    data.runs.length > 0 && renderFilterSelect("Result", Object.keys(RESULT_FILTERS).filter(isAvailable), "result"),
    causes && renderFilterSelect("Cause", Object.keys(causes.shares), "cause"),
    data.groupings.map(renderGroupSelect),
    (causes || data.questions.some((question) => question.annotations.length > 0)) && renderBoxToggle(),
    isFiltered && createButton("Clear filters", clearFilters, { class: "link" }),
  );
}
