// Entry point of the workbench page: its layout, and the actions on each trial and question.
import { activityElements, renderActivity, renderConnection } from "./activity.js";
import { callApi, createAction } from "./api.js";
import { renderCharts } from "./charts.js";
import { createUploadPanel, showPrompts, showSaveDialog } from "./dialogs.js";
import { createButton, createElement, getElement, reveal } from "./dom.js";
import { loadDraft, restoreDraft } from "./draft.js";
import { addDemo, editorPanel, getSelectedPredictor } from "./editor.js";
import { filterQuestions } from "./filters.js";
import {
  buildProgramRequest,
  createJobButton,
  holdoutPanel,
  optimizerPanel,
  renderJobControls,
  runControls,
  runProgram,
  startTrial,
  startTrialJob,
  updateJobButtons,
} from "./jobs.js";
import { pollState, watchServer } from "./polling.js";
import { renderQuestionList } from "./question_list.js";
import { data, getComparedRuns, getSelectedRun, startRouter, updateView } from "./state.js";
import { renderVerdict } from "./verdict.js";

let diagnosisJobNumber = null; // of a diagnosis that this tab started

function renderCardActions({ id, question }) {
  const runQuestion = createAction(() => startTrial({ ids: [id], by_result: true }));
  const addExample = createAction(async () => {
    const predictor = getSelectedPredictor().name;
    addButton.textContent = "Adding…"; // a later predictor's inputs take a model call
    try {
      const { demo, generatedFields } = await callApi("demos", { body: { ...buildProgramRequest(), id, predictor } });
      addDemo(predictor, demo, generatedFields);
    } finally {
      addButton.textContent = "Add as example";
    }
  });
  const addButton = createButton("Add as example", addExample);
  const promptButton = createButton("Prompt", () => showPrompts("ask-sample", { id }, question));
  return [addButton, promptButton, createJobButton("Run this", runQuestion)];
}

function renderTrialActions(run) {
  const showTrial = () => {
    updateView({ run: run.name, page: "" });
    reveal(getElement("verdict"));
  };
  const restoreTrial = createAction(async () => {
    if (!(await restoreDraft(run.name))) return;
    updateView({ backend: run.data }, { replaceHistory: true });
    getElement("instruction").focus();
  });
  const getId = (action) => `${action}-${run.name}`;
  const resumeTrial = createAction(() => startTrialJob("resume", run));
  const diagnoseTrial = createAction(() => {
    diagnosisJobNumber = data.jobCount + 1;
    return startTrialJob("diagnose", run);
  });
  const resumeLabel = run.unfinished > 0 ? "Resume" : "Retry";
  const canDiagnose = run.canDiagnose && run === getSelectedRun();
  return [
    run.canResume && !run.isRunning && createJobButton(resumeLabel, resumeTrial, { id: getId("resume") }),
    canDiagnose && createJobButton("Diagnose", diagnoseTrial, { id: getId("diagnose") }),
    createButton("Show", showTrial, { id: getId("show") }),
    createButton("Restore", restoreTrial, { id: getId("restore") }),
    createButton("Save", () => showSaveDialog(run), { id: getId("save") }),
  ];
}

// The chart of causes is far below the Diagnose button, which it replaces.
function revealFinishedDiagnosis() {
  if (data.jobCount !== diagnosisJobNumber || data.job.kind !== "diagnosis" || data.job.status !== "finished") return;
  diagnosisJobNumber = null;
  const causesPanel = getElement("causes");
  if (!causesPanel) return; // the user has selected another trial
  causesPanel.querySelector("button")?.focus({ preventScroll: true });
  reveal(causesPanel);
}

function renderWorkbench() {
  const runs = getComparedRuns();
  const runName = getSelectedRun()?.name;
  const isAnswered = (question) => Number(runName in question.results);
  const questions = filterQuestions().sort((first, second) => isAnswered(second) - isAnswered(first));
  renderJobControls();
  renderActivity();
  renderVerdict(renderTrialActions);
  renderCharts(runs);
  renderQuestionList(runs, renderCardActions, [], questions);
  updateJobButtons();
  revealFinishedDiagnosis();
}

// Ctrl+Enter submits the form that has the focus, and otherwise runs the program.
function handleShortcut(event) {
  if (event.key !== "Enter" || !(event.ctrlKey || event.metaKey) || event.repeat) return;
  event.preventDefault();
  const form = event.target.closest("#upload, dialog form");
  if (form) form.requestSubmit();
  else if (!getElement("dialog").open) runProgram();
}

const programPanel = createElement("div", { id: "program", class: "panel" }, editorPanel, runControls);
getElement("subtitle").textContent = data.title;
getElement("sidebar").hidden = false;
getElement("sidebar").append(programPanel, optimizerPanel, holdoutPanel, createUploadPanel());
document.querySelector("main").prepend(...activityElements);
document.onkeydown = handleShortcut;
createAction(async () => {
  await loadDraft();
  watchServer({ onState: renderWorkbench, onConnection: renderConnection });
  startRouter(pollState);
})();
