// Renders the headline comparison of two runs, and the table of all runs. Python computes every statistic.
import { renderDiff } from "./diff.js";
import {
  createButton,
  createElement,
  createNote,
  createSelect,
  createTag,
  formatCount,
  formatPercent,
  formatSigned,
  getElement,
  setChildren,
  showDialog,
} from "./dom.js";
import { showQuestions } from "./filters.js";
import { data, getBaselineRun, getFilteredGroupings, getGroupKey, getSelectedRun, updateView, view } from "./state.js";

const VERDICT_CLASSES = { better: "good", worse: "bad" };
export const getChange = (run, baseline) => (run === baseline ? undefined : data.changes[baseline?.name]?.[run.name]);

function formatHeadline(run, baseline, change) {
  if (run.isRunning) return `${run.name} is running`;
  if (change.verdict === null) return `No verdict on ${run.name} against ${baseline.name}`;
  if (change.verdict === "within noise") return `${run.name} and ${baseline.name} are within noise of each other`;
  return `${run.name} is ${change.verdict} than ${baseline.name}, by ${Math.abs(change.difference).toFixed(1)} points`;
}

export function renderChangeTag(change) {
  const difference = createElement("span", { class: "number" }, formatSigned(change.difference));
  return [difference, " ", createTag(change.verdict ?? "no verdict", VERDICT_CLASSES[change.verdict])];
}

export function renderChangeSummary(run, baseline, change) {
  if (change.error) {
    return [createElement("h2", {}, `${run.name} and ${baseline.name} are not comparable`), createNote(change.error)];
  }
  const lacksVerdict = change.verdict === null && !run.isRunning;
  const [lower, upper] = change.interval.map(formatSigned);
  const scores = `${change.before.toFixed(1)} → ${change.after.toFixed(1)}`;
  const correction = change.comparisonCount > 1 ? `, corrected for ${change.comparisonCount} comparisons` : "";
  const difference = `${formatSigned(change.difference)} points (95% interval ${lower} to ${upper}${correction})`;
  return [
    createElement("h2", { class: VERDICT_CLASSES[change.verdict] }, formatHeadline(run, baseline, change)),
    createElement("p", {}, `${scores} on ${formatCount(change.n, "shared question")}: ${difference}.`),
    lacksVerdict && createNote(change.biasWarning ?? "Failed or missing questions could change it."),
  ];
}

// Plot the difference and its interval on an axis that is centered on zero.
function renderIntervalPlot({ difference, interval, verdict }) {
  const limit = 1.15 * Math.max(...interval.map(Math.abs), 1);
  const [lower, center, upper] = [interval[0], difference, interval[1]].map((x) => formatPercent(0.5 + x / limit / 2));
  return createElement(
    "svg",
    { class: `interval-plot ${VERDICT_CLASSES[verdict] ?? ""}`, "aria-hidden": true },
    createElement("line", { class: "axis", x1: 0, x2: "100%", y1: 16, y2: 16 }),
    createElement("line", { class: "axis", x1: "50%", x2: "50%", y1: 2, y2: 30 }),
    createElement("line", { x1: lower, x2: upper, y1: 16, y2: 16 }),
    createElement("circle", { cx: center, cy: 16, r: 6 }),
    createElement("text", { x: 0, y: 44 }, "worse"),
    createElement("text", { x: "50%", y: 44, "text-anchor": "middle" }, "0"),
    createElement("text", { x: "100%", y: 44, "text-anchor": "end" }, "better"),
  );
}

export function renderScoreSummary(run) {
  if (!run.n) return createElement("h2", {}, `${run.name} has no scored questions`);
  const [lower, upper] = run.interval.map((bound) => bound.toFixed(1));
  const details = `On ${formatCount(run.n, "question")}, by ${run.metric} (95% interval ${lower} to ${upper}).`;
  return [createElement("h2", {}, `${run.name} scores ${run.accuracy.toFixed(1)}`), createElement("p", {}, details)];
}

function renderRunWarnings(run) {
  const tags = [
    run.unfinished > 0 && createTag(`${run.unfinished} still to run`, "warn"),
    run.errors > 0 && createTag(formatCount(run.errors, "error"), "bad"),
    run.truncated > 0 && createTag(`${run.truncated} cut`, "warn"),
    run.tunedOn > 0 && createTag(`tuned on ${run.tunedOn} of its questions`, "warn"),
  ];
  return tags.filter(Boolean);
}

// Return the change that the headline shows: that of the chosen group if there is exactly one, or else `overall`.
function selectScope(overall) {
  const groupings = getFilteredGroupings();
  const viewKey = groupings.length === 1 && getGroupKey(groupings[0]);
  const change = viewKey && overall.groups?.[groupings[0].name]?.[view[viewKey]];
  if (!change) return { title: "All questions", change: overall, filters: {} };
  const title = `${groupings[0].name}: ${view[viewKey]}`;
  return { title, change: { ...change, biasWarning: overall.biasWarning }, filters: { [viewKey]: view[viewKey] } };
}

function renderComparison(run, baseline, overall) {
  const { title, change, filters } = selectScope(overall);
  const filterButtons = ["fixed", "broken"].map((result) =>
    createButton(`${change[result]} ${result}`, () => showQuestions({ ...filters, result }), { id: `show-${result}` }),
  );
  const summary = createElement(
    "div",
    {},
    createElement("p", { class: "eyebrow" }, title),
    renderChangeSummary(run, baseline, change),
    change !== overall && createNote("All questions: ", renderChangeTag(overall)),
    !change.error && createElement("p", { class: "row" }, filterButtons),
  );
  return [
    createElement("div", { class: "summary" }, summary, !change.error && renderIntervalPlot(change)),
    overall.diff && renderDiff(overall.diff),
  ];
}

function renderHeadline(run, baseline) {
  const change = getChange(run, baseline);
  const warnings = (change ? [run, baseline] : [run]).map((shownRun) => {
    const tags = renderRunWarnings(shownRun);
    return tags.length > 0 && createNote(`${shownRun.name}: `, tags);
  });
  return [change ? renderComparison(run, baseline, change) : renderScoreSummary(run), warnings];
}

function renderRunRow(run, baseline, renderActions) {
  const change = getChange(run, baseline);
  const showDiff = () => showDialog(`${run.name} against ${baseline.name}`, renderDiff(change.diff));
  const verdict = change?.interval && renderChangeTag(change);
  const tags = [run.name === data.best && createTag("best", "good"), renderRunWarnings(run)];
  const description = createNote([run.program, run.model, run.data].filter(Boolean).join(" · "));
  return createElement(
    "tr",
    { class: run === getSelectedRun() && "selected" },
    createElement("th", { scope: "row" }, run.name, " ", tags, description),
    createElement("td", { class: "number" }, run.n ? run.accuracy.toFixed(1) : "–", createNote(`n=${run.n}`)),
    createElement("td", { class: "number" }, run === baseline ? createNote("baseline") : verdict),
    createElement("td", { class: "actions" }, change?.diff && createButton("Diff", showDiff), renderActions(run)),
  );
}

function renderRunTable(baseline, renderActions) {
  const titles = [formatCount(data.runs.length, "run"), "Score", "Change", ""];
  const headings = titles.map((title) => createElement("th", { scope: "col" }, title));
  const rows = data.runs.map((run) => renderRunRow(run, baseline, renderActions));
  const head = createElement("thead", {}, createElement("tr", {}, headings));
  return createElement("table", { class: "runs" }, head, createElement("tbody", {}, rows));
}

function renderRunSelects(run, baseline) {
  const runOptions = data.runs.map(({ name }) => [name, name]);
  const baselineOptions = runOptions.filter(([name]) => data.isLive || name in data.changes);
  const selects = data.runs.length > 1 && [
    createSelect("Run", runOptions, run.name, (name) => updateView({ run: name, page: "" })),
    createSelect("Against", baselineOptions, baseline?.name, (name) => updateView({ against: name, page: "" })),
  ];
  return selects && createElement("p", { class: "row run-selects" }, selects);
}

// `renderActions(run)` returns extra controls for that run's table row.
export function renderVerdict(renderActions = () => []) {
  const run = getSelectedRun();
  const baseline = getBaselineRun();
  const scrollTop = getElement("runs")?.scrollTop;
  const panels = run && [
    createElement("div", { class: "panel headline" }, renderHeadline(run, baseline), renderRunSelects(run, baseline)),
    createElement("div", { id: "runs", class: "panel scrolling" }, renderRunTable(baseline, renderActions)),
  ];
  const notices = data.notes.map((text) => createElement("p", { class: "notice" }, text));
  setChildren(getElement("verdict"), panels, notices);
  if (scrollTop) getElement("runs").scrollTop = scrollTop;
}
