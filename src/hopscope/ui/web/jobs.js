// The controls that start the workbench's jobs: a trial, the optimizer, and the check on the holdout split.
import { callApi, createAction } from "./api.js";
import { createButton, createElement, createNote, createSelect, formatCount, reveal, setChildren } from "./dom.js";
import { draft, saveDraft } from "./draft.js";
import { filterQuestions } from "./filters.js";
import { isJobRunning, pollState } from "./polling.js";
import { amendLink, data, getBaselineRun, getSelectedRun, hasResultFilter, updateView, view } from "./state.js";
import { renderChangeSummary, renderScoreSummary } from "./verdict.js";

export const runControls = createElement("div", { id: "run-controls" });
export const holdoutPanel = createElement("section", { id: "holdout", class: "panel", "aria-label": "Holdout split" });
const minutesLimits = { min: 0.1, max: 1440, step: "any", required: true };
const minutesInput = createElement("input", { type: "number", value: 5, "aria-label": "Minutes", ...minutesLimits });
let renderedControlsKey = null;

const getSelectedScope = () => view.scope || "sample";
const getSelectedBackend = () => (data.backends.includes(view.backend) ? view.backend : data.backends[0]);
export const buildProgramRequest = () => ({ program: draft.program, backend: getSelectedBackend() });

function buildScopeRequest() {
  if (getSelectedScope() === "sample") return { ids: data.sampleIds };
  const isFiltered = getSelectedScope() === "filtered";
  const questions = isFiltered ? filterQuestions() : data.questions;
  return { ids: questions.map(({ id }) => id), by_result: isFiltered && hasResultFilter() };
}

// Call an endpoint that starts a job, and show the job's progress. `getViewChanges(response)` selects its trial.
async function startJob(path, body, getViewChanges) {
  if (isJobRunning()) return;
  const response = await callApi(path, { body });
  amendLink(getViewChanges(response));
  reveal(document.querySelector("main").firstElementChild);
  await pollState();
}

// Return a button that is inactive during a job. Unlike `disabled`, `aria-disabled` keeps the keyboard focus.
export const createJobButton = (label, action, attributes) =>
  createButton(label, action, { class: "job-button", "aria-disabled": String(isJobRunning()), ...attributes });

export async function startTrial(scope) {
  const programJson = JSON.stringify(draft.program);
  const body = { ...buildProgramRequest(), ...scope };
  await startJob("trials", body, ({ trial }) => {
    if (JSON.stringify(draft.program) === programJson) saveDraft(trial);
    return { run: trial, page: "" };
  });
}

export const runProgram = createAction(() => startTrial(buildScopeRequest()));
export const startTrialJob = (path, { name }) => startJob(path, { trial: name }, () => ({ run: name }));

const optimizeProgram = createAction(async () => {
  if (!minutesInput.reportValidity()) return;
  const body = { ...buildProgramRequest(), ...buildScopeRequest(), minutes: minutesInput.valueAsNumber };
  await startJob("optimize", body, () => ({ run: "", page: "" })); // the latest trial is shown, which will be its result
});

const checkHoldout = createAction(async () => {
  if (isJobRunning()) return;
  await callApi("holdout", { body: { trial: getSelectedRun().name, against: getBaselineRun().name } });
  await pollState();
});

export const optimizerPanel = createElement(
  "section",
  { class: "panel", "aria-label": "Optimizer" },
  createElement("h2", {}, "Optimizer"),
  createNote("Searches for a better instruction and examples, starting from the program above."),
  createElement("p", { class: "row" }, createJobButton("Optimize", optimizeProgram), "for", minutesInput, "minutes"),
);

function renderRunControls() {
  // Replacing unchanged controls between mousedown and mouseup would lose the click.
  const controlsKey = JSON.stringify([view.scope, view.backend]);
  if (controlsKey === renderedControlsKey) return;
  renderedControlsKey = controlsKey;
  const isSampled = data.sampleIds.length < data.questions.length;
  const scopeOptions = [
    ["sample", isSampled ? `a sample of ${data.sampleIds.length}` : `all ${data.questions.length} questions`],
    ["filtered", "the filtered questions"],
    isSampled && ["all", `all ${data.questions.length} questions`],
  ];
  const backendOptions = data.backends.map((name) => [name, name]);
  const selectScope = (scope) => updateView({ scope }, { replaceHistory: true });
  const selectBackend = (backend) => updateView({ backend }, { replaceHistory: true });
  setChildren(
    runControls,
    createJobButton("Run", runProgram, { id: "run", class: "job-button primary", title: "Ctrl+Enter" }),
    createSelect("on", scopeOptions.filter(Boolean), getSelectedScope(), selectScope),
    backendOptions.length > 1 && createSelect("Back end", backendOptions, getSelectedBackend(), selectBackend),
  );
}

function renderHoldoutResult({ run, change, failedCount }) {
  const summary = change ? renderChangeSummary(run, getBaselineRun(), change) : renderScoreSummary(run);
  const failures = `${formatCount(failedCount, "question")} failed, and the figures leave them out.`;
  const failureNotice = failedCount > 0 && createElement("p", { class: "notice" }, failures);
  return createElement("div", { class: "response" }, summary, failureNotice);
}

function renderHoldout() {
  const { size, evaluationCount, result } = data.holdout;
  const run = getSelectedRun();
  const description = `${formatCount(size, "question")} that you never see, for a final check.`;
  const warning =
    evaluationCount > 0 && `${formatCount(evaluationCount, "trial")} checked. The best score of many is inflated.`;
  const label = result ? "Retry the failed questions" : `Check ${run?.name}`;
  const canCheck = run && (!result || result.failedCount > 0);
  const isChecking = isJobRunning() && data.job.kind === "holdout";
  const error = data.job?.kind === "holdout" && data.job.error;
  const hadFocus = holdoutPanel.contains(document.activeElement);
  holdoutPanel.hidden = size === 0;
  setChildren(
    holdoutPanel,
    createElement("h2", { tabindex: -1 }, "Holdout split"),
    createNote(description),
    result && renderHoldoutResult(result),
    error && createElement("p", { class: "bad" }, error),
    warning && createNote(warning),
    canCheck &&
      createElement("p", {}, createJobButton(isChecking ? "Checking…" : label, checkHoldout, { id: "check" })),
  );
  if (!hadFocus || holdoutPanel.contains(document.activeElement)) return;
  holdoutPanel.querySelector("h2").focus({ preventScroll: true }); // the result has replaced the button
  holdoutPanel.scrollIntoView({ block: "nearest" });
}

export function renderJobControls() {
  renderRunControls();
  renderHoldout();
}

// Mark every job button as active or inactive, including those in cached cards.
export function updateJobButtons() {
  for (const button of document.querySelectorAll(".job-button")) button.ariaDisabled = String(isJobRunning());
}
