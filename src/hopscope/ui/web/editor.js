// The workbench's program editor: each predictor's instruction, demos and retriever.
import { createAction } from "./api.js";
import {
  createButton,
  createElement,
  createNote,
  createSelect,
  createTag,
  formatCount,
  formatValue,
  setChildren,
} from "./dom.js";
import { draft, restoreDraft, saveDraft, watchDraft } from "./draft.js";
import { getImageUrl } from "./figure.js";

const DEFAULT_RETRIEVED_COUNT = 4;
const RETRIEVAL_LABELS = { text: "by text", image: "by image", both: "by image and text" };
export const editorPanel = createElement("section", { id: "editor", "aria-label": "Editor" });
const draftStatus = createElement("span", { id: "draft-status", role: "status" });
const draftProblem = createElement("div", { role: "alert" });
const generatedFieldsByDemo = new WeakMap();
let selectedPredictorName = null;

export function getSelectedPredictor() {
  const { predictors } = draft.program;
  return predictors.find(({ name }) => name === selectedPredictorName) ?? predictors.at(-1);
}

// Save and render a change that alters the editor's structure. Typing only saves, so that the caret stays.
function commitChange() {
  saveDraft();
  renderEditor();
}

// Append `demo` to a predictor, and show it. The model wrote its `generatedFields`.
export function addDemo(predictorName, demo, generatedFields = []) {
  selectedPredictorName = predictorName;
  getSelectedPredictor().demos.push(demo);
  generatedFieldsByDemo.set(demo, generatedFields);
  commitChange();
  const section = [...editorPanel.querySelectorAll(".example")].at(-1);
  section.classList.add("added");
  section.scrollIntoView({ block: "nearest" });
  section.querySelector("textarea:placeholder-shown")?.focus();
}

function renderRerankerToggle() {
  const checkbox = createElement("input", { type: "checkbox", checked: draft.program.keep_reranker });
  checkbox.onchange = () => {
    draft.program.keep_reranker = checkbox.checked;
    saveDraft();
  };
  return createElement("p", {}, createElement("label", {}, checkbox, " Keep the reranker that Optimize fitted"));
}

function renderTextArea(label, text, attributes, oninput) {
  const textArea = createElement("textarea", attributes, text);
  textArea.oninput = () => {
    oninput(textArea.value);
    saveDraft();
  };
  return createElement("label", { class: "stacked" }, label, textArea);
}

// Text fields are taken verbatim, and other fields as JSON. Invalid JSON is sent as a string for the server to validate.
function parseFieldValue(text, field) {
  if (text === "") return undefined;
  try {
    return field.kind === "text" ? text : JSON.parse(text);
  } catch {
    return text;
  }
}

function renderDemoField(demo, field) {
  const value = demo[field.name];
  if (value === undefined && field.isOptional) return null;
  const attributes = { rows: 1, placeholder: `Fill in the ${field.name}` };
  return renderTextArea(field.name, value === undefined ? "" : formatValue(value), attributes, (text) => {
    demo[field.name] = parseFieldValue(text, field);
  });
}

function renderDemoControls(demos, index) {
  const removeDemo = () => {
    demos.splice(index, 1);
    commitChange();
    editorPanel.querySelector("#add-example").focus({ preventScroll: true });
  };
  const renderMoveButton = (symbol, label, targetIndex) => {
    const isDisabled = !(targetIndex in demos);
    const moveDemo = () => {
      if (isDisabled) return;
      demos.splice(targetIndex, 0, ...demos.splice(index, 1));
      commitChange();
      editorPanel.querySelectorAll(`[aria-label="${label}"]`)[targetIndex].focus();
    };
    return createButton(symbol, moveDemo, { "aria-label": label, "aria-disabled": String(isDisabled) });
  };
  return createElement(
    "span",
    { class: "row" },
    renderMoveButton("↑", "Move up", index - 1),
    renderMoveButton("↓", "Move down", index + 1),
    createButton("Remove", removeDemo),
  );
}

function renderDemo({ demos, fields }, index) {
  const demo = demos[index];
  const imageIds = fields.filter(({ kind }) => kind === "image").flatMap(({ name }) => demo[name] ?? []);
  const images = imageIds.map((imageId) => createElement("img", { src: getImageUrl(imageId), alt: "Example image" }));
  const inputs = fields.filter(({ kind }) => kind !== "image").map((field) => renderDemoField(demo, field));
  const generatedFields = generatedFieldsByDemo.get(demo) ?? [];
  return createElement(
    "section",
    { class: "example" },
    createElement("header", {}, createElement("b", {}, `Example ${index + 1}`), renderDemoControls(demos, index)),
    images.length > 0 && createElement("div", { class: "thumbnails" }, images),
    createElement("div", { class: "example-fields" }, inputs),
    generatedFields.length > 0 && createNote(`Check what the model wrote: ${generatedFields.join(", ")}.`),
  );
}

function renderRetriever(predictor) {
  const { retriever, retrievalKinds, poolSize } = predictor;
  if (!retriever && retrievalKinds.length === 0) return null;
  const selectKind = (kind) => {
    predictor.retriever = kind ? { kind, count: retriever?.count ?? DEFAULT_RETRIEVED_COUNT } : null;
    commitChange();
  };
  const options = [["", "none"], ...retrievalKinds.map((kind) => [kind, RETRIEVAL_LABELS[kind]])];
  const select = createSelect("Retrieve examples", options, retriever?.kind ?? "", selectKind);
  if (!retriever) return createElement("p", {}, select);
  const limits = { min: 1, max: poolSize, step: 1, required: true };
  const label = "Number of retrieved examples";
  const countInput = createElement("input", { type: "number", value: retriever.count, "aria-label": label, ...limits });
  countInput.oninput = () => {
    if (!countInput.checkValidity()) return;
    retriever.count = countInput.valueAsNumber;
    saveDraft();
  };
  const description = `nearest of ${formatCount(poolSize, "example")}, for each question`;
  return [createElement("p", {}, select), createElement("p", { class: "row note" }, "The", countInput, description)];
}

function renderDraftStatus() {
  setChildren(draftStatus, draft.label ? createTag(`same as ${draft.label}`) : createTag("edited, not run", "warn"));
  if (draftProblem.textContent === (draft.problem ?? "")) return;
  setChildren(draftProblem, draft.problem && createElement("p", { class: "notice" }, draft.problem));
}

function selectPredictor(name) {
  selectedPredictorName = name;
  renderEditor();
}

const resetProgram = createAction(() => restoreDraft(null));

function renderEditor() {
  const predictor = getSelectedPredictor();
  const options = draft.program.predictors.map(({ name }) => [name, name]);
  const instructionAttributes = { id: "instruction", placeholder: "No instruction is sent" };
  renderDraftStatus();
  setChildren(
    editorPanel,
    createElement("header", {}, createElement("h2", {}, "Program"), draftStatus),
    draftProblem,
    options.length > 1 && createElement("p", {}, createSelect("Predictor", options, predictor.name, selectPredictor)),
    createElement("code", { class: "note" }, predictor.signature),
    renderTextArea("Instruction", predictor.instructions, instructionAttributes, (text) => {
      predictor.instructions = text;
    }),
    predictor.demos.map((_, index) => renderDemo(predictor, index)),
    renderRetriever(predictor),
    draft.program.has_reranker && renderRerankerToggle(),
    predictor.notes.map((text) => createNote(text)),
    createElement(
      "p",
      { class: "row spread" },
      createButton("Add an example", () => addDemo(predictor.name, {}), { id: "add-example" }),
      createButton("Reset", resetProgram, { class: "link", title: "Go back to the starting program" }),
    ),
  );
}

watchDraft({ onLoad: renderEditor, onStatus: renderDraftStatus });
