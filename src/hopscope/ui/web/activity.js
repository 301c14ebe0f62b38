// Shows what the workbench is doing: the running job with its Stop button, and how the last job or optimization ended.
import { callApi, createAction, createErrorMessage } from "./api.js";
import { renderDiff } from "./diff.js";
import { createButton, createElement, createNote, createTag, formatSigned, getElement, setChildren } from "./dom.js";
import { isJobRunning, pollState } from "./polling.js";
import { data, getSelectedRun } from "./state.js";

const JOB_TITLES = {
  trial: (trial) => `Running ${trial}`,
  holdout: (trial) => `Checking ${trial} on the holdout split`,
  diagnosis: (trial) => `Diagnosing ${trial}`,
  optimization: () => "Optimizing",
};
const STOP_MESSAGES = {
  trial: "Its results so far are kept. Press Resume to run the rest.",
  holdout: "Press Check to go on from there.",
  diagnosis: "Press Diagnose to go on from there.",
  optimization: "The program is unchanged, and no trial was made.",
};

const stopJob = createAction(async () => {
  await callApi("stop", { body: {} });
  await pollState();
});
const connectionNotice = createElement("div");
const jobTitle = createElement("h2", { role: "status" });
const jobDetails = createElement("div");
// The button is never replaced, so that no poll can fall between its mousedown and mouseup.
const stopButton = createButton("Stop", stopJob);
const jobHeader = createElement("header", {}, jobTitle, stopButton);
const jobPanel = createElement("div", { id: "job", class: "panel", hidden: true }, jobHeader, jobDetails);
const outcomeContainer = createElement("div");
export const activityElements = [connectionNotice, jobPanel, outcomeContainer];
let renderedOutcomeKey = null;

export function renderConnection(error) {
  if (connectionNotice.textContent === (error?.message ?? "")) return;
  setChildren(connectionNotice, error && createElement("p", { class: "notice", role: "alert" }, error.message));
}

// `value` is always set: an indeterminate bar is animated, which takes CPU time from the model.
const renderProgressBar = (value, max) => createElement("progress", { value, max, "aria-label": "Progress" });

function renderTuningProgress({ stages, tuning }) {
  if (!tuning) return [renderProgressBar(0, 1), createNote("Starting the search.")];
  const items = stages.map((stage, index) =>
    createElement("li", { "aria-current": index === stages.length - 1 && "step" }, stage),
  );
  const gain = tuning.gain === null ? "" : ` (${formatSigned(tuning.gain)} points expected)`;
  return [
    renderProgressBar(tuning.fraction, 1),
    createElement("ol", { class: "stages" }, items),
    createElement("p", {}, "Best so far: ", createElement("b", {}, tuning.best ?? "the starting program"), gain),
    createNote(`${tuning.spent.toLocaleString("en")} program runs`),
  ];
}

function renderJobDetails(job) {
  if (job.status === "failed") return createErrorMessage(job.error);
  if (job.status === "stopped") return createNote(STOP_MESSAGES[job.kind]);
  if (job.kind === "optimization") return renderTuningProgress(job);
  const text = job.done > 0 ? `${job.done} of ${job.total} questions` : "Waiting for the model's first answers.";
  return [renderProgressBar(job.done, job.total || 1), createNote(text)];
}

function renderJob() {
  const { job } = data;
  const hadFocus = document.activeElement === stopButton;
  jobPanel.hidden = !job || job.status === "finished";
  jobPanel.classList.toggle("running", isJobRunning());
  stopButton.hidden = !isJobRunning();
  if (hadFocus && stopButton.hidden) getElement("run").focus({ preventScroll: true });
  if (jobPanel.hidden) return;
  const title = JOB_TITLES[job.kind](job.trial) + (isJobRunning() ? "" : `: ${job.status}`);
  if (jobTitle.textContent !== title) jobTitle.textContent = title;
  setChildren(jobDetails, renderJobDetails(job));
}

function renderOptimization({ trial, verdict, conclusion, steps }) {
  const title = createElement("h2", {}, trial ? `The optimizer made ${trial}` : "The optimizer kept the program");
  const changes = steps.map(({ change, diff }) => createElement("li", {}, change, renderDiff(diff)));
  const summary = createElement("summary", {}, "What it changed, step by step");
  return createElement(
    "div",
    { id: "optimization", class: "panel" },
    createElement("header", {}, title, createTag(verdict, trial ? "good" : "")),
    createElement("p", {}, conclusion),
    changes.length > 0 && createElement("details", {}, summary, createElement("ol", {}, changes)),
  );
}

function renderIntroduction() {
  const steps = [
    ["Run", " the program, to get a baseline."],
    ["Edit", " its instruction, or add a question that it got wrong as an example."],
    ["Run again", ". You get a verdict on the change, and the questions that it fixed and broke."],
  ];
  const items = steps.map(([action, text]) => createElement("li", {}, createElement("b", {}, action), text));
  const title = createElement("h2", {}, "Find out whether an edit helps");
  return createElement("div", { class: "panel introduction" }, title, createElement("ol", {}, items));
}

// An optimization is shown with its trial. One without a trial is shown until the next job.
function isOptimizationShown() {
  const { optimization, job } = data;
  if (optimization?.trial) return optimization.trial === getSelectedRun()?.name;
  return Boolean(optimization) && job?.kind === "optimization" && job.status === "finished";
}

export function renderActivity() {
  renderJob();
  const optimization = isOptimizationShown() && data.optimization;
  const isNew = data.runs.length === 0 && !data.job;
  const hint = data.runs.length === 1 && !isJobRunning() && data.hint;
  const outcomeKey = JSON.stringify([optimization, isNew, hint]);
  if (outcomeKey === renderedOutcomeKey) return; // rendering again would close an open <details>
  renderedOutcomeKey = outcomeKey;
  setChildren(
    outcomeContainer,
    isNew && renderIntroduction(),
    hint && createElement("p", { class: "panel hint" }, hint),
    optimization && renderOptimization(optimization),
  );
}
