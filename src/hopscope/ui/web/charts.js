// Renders the bar charts of accuracy by group, and of the causes of wrong answers. A bar's name filters the questions.
import { createButton, createElement, createNote, createSelect, getElement, reveal, setChildren } from "./dom.js";
import { getChartedGrouping, getDiagnosedRun, showQuestions } from "./filters.js";
import { data, getBaselineRun, getGroupKey, getSelectedRun, updateView, view } from "./state.js";
import { getChange, renderChangeTag } from "./verdict.js";

export const RUN_COLORS = ["#4f8fe6", "#e69f00", "#009e73", "#cc79a7", "#d55e00", "#56b4e9"];
const NEUTRAL_COLOR = "#98a2b3";
const CAUSE_DESCRIPTIONS = {
  perception: "A visual step fails",
  knowledge: "A step beyond the image fails",
  composition: "Each step is right alone",
  wording: "The metric rejects a synonym",
  unknown: "The steps can't tell",
  shortcut: "Share of the right answers",
};

function renderBar(percent, color, interval) {
  const bar = createElement("div", { class: "bar", style: `width:${percent}%;background:${color}` });
  const errorBar =
    interval &&
    createElement("div", { class: "interval", style: `left:${interval[0]}%;width:${interval[1] - interval[0]}%` });
  return createElement("td", { class: "track" }, bar, errorBar);
}

function renderEstimateCells(percent, { interval, n }, color) {
  const range = interval.map((bound) => bound.toFixed(0)).join("–");
  const details = createElement("span", { class: "note" }, `${range}, n=${n}`);
  const value = createElement("td", { class: "number" }, `${percent.toFixed(1)} `, details);
  return [renderBar(percent, color, interval), value];
}

// Return one row of cells for each run. Without runs, a single row shows the group's size.
function renderGroupCells(group, runs) {
  if (runs.length === 0) {
    const percent = (100 * group.size) / data.questions.length;
    return [[renderBar(percent, NEUTRAL_COLOR), createElement("td", { class: "number" }, group.size)]];
  }
  const rows = runs.map((run, index) => {
    const estimate = group.runs[run.name];
    if (!estimate?.n) return null;
    const cells = renderEstimateCells(estimate.accuracy, estimate, RUN_COLORS[index % RUN_COLORS.length]);
    return [createElement("th", { scope: "row", title: run.name }, run.name), cells];
  });
  return rows.filter(Boolean);
}

function renderGroup(grouping, group, runs) {
  const viewKey = getGroupKey(grouping);
  const isSelected = view[viewKey] === group.name;
  const toggleFilter = () => {
    updateView({ [viewKey]: isSelected ? "" : group.name, page: "" });
    if (!isSelected) reveal(getElement("questions"));
  };
  const filterButton = createButton(group.name, toggleFilter, { class: "link", "aria-pressed": String(isSelected) });
  const change = getChange(getSelectedRun(), getBaselineRun())?.groups?.[grouping.name]?.[group.name];
  const rowCells = renderGroupCells(group, runs);
  const label = [filterButton, change && createElement("p", {}, renderChangeTag(change))];
  const heading = createElement("th", { scope: "rowgroup", rowspan: rowCells.length }, label);
  const rows = rowCells.map((cells, index) => createElement("tr", {}, index === 0 && heading, cells));
  return createElement("tbody", {}, rows);
}

function renderAccuracyChart(runs) {
  const grouping = getChartedGrouping();
  if (!grouping) return null;
  const options = data.groupings.map(({ name }) => [name, name]);
  const header = createElement(
    "header",
    {},
    createElement("h2", {}, runs.length > 0 ? "Accuracy, with 95% intervals" : "Questions"),
    createSelect("Group by", options, grouping.name, (group) => updateView({ group })),
  );
  const groups = grouping.groups.map((group) => renderGroup(grouping, group, runs));
  return createElement("div", { class: "panel" }, header, createElement("table", { class: "chart" }, groups));
}

function renderCause([cause, estimate]) {
  if (estimate.n === 0) return null;
  const isSelected = view.cause === cause;
  const toggleFilter = () => (isSelected ? updateView({ cause: "", page: "" }) : showQuestions({ cause }));
  const filterButton = createButton(cause, toggleFilter, { class: "link", "aria-pressed": String(isSelected) });
  const heading = createElement("th", { scope: "rowgroup" }, filterButton, createNote(CAUSE_DESCRIPTIONS[cause]));
  const color = ["unknown", "shortcut"].includes(cause) ? NEUTRAL_COLOR : "var(--bad)";
  const row = createElement("tr", {}, heading, renderEstimateCells(estimate.share, estimate, color));
  return createElement("tbody", {}, row);
}

function renderCauseChart() {
  const run = getDiagnosedRun();
  if (!run) return null;
  const advice = run.causes.advice.map(({ cause, text }) => createNote(createElement("b", {}, `${cause}: `), text));
  return createElement(
    "div",
    { id: "causes", class: "panel" },
    createElement("header", {}, createElement("h2", {}, `Why ${run.name} is wrong, in percent of its wrong answers`)),
    createElement("table", { class: "chart" }, Object.entries(run.causes.shares).map(renderCause)),
    advice.length > 0 && createElement("details", {}, createElement("summary", {}, "What to try"), advice),
    createNote("From oracle probes, which never enter an accuracy."),
  );
}

export function renderCharts(runs) {
  setChildren(getElement("charts"), renderAccuracyChart(runs), renderCauseChart());
}
