// The workbench's dialogs and their triggers: inspect a prompt, ask about an uploaded image, and save a trial.
import { callApi, createAction, createErrorMessage } from "./api.js";
import { renderCall } from "./cards.js";
import { createButton, createElement, createNote, setChildren, showDialog } from "./dom.js";
import { getImageUrl } from "./figure.js";
import { buildProgramRequest } from "./jobs.js";

// Run the draft on one question through the endpoint `path`, and show its answer and calls in a dialog.
export async function showPrompts(path, question, title) {
  const content = createElement("div", {}, createNote("Asking the model…"));
  showDialog(title, content);
  try {
    const { answer, calls } = await callApi(path, { body: { ...buildProgramRequest(), ...question } });
    const callElements = calls.map((call) => [
      createNote([call.predictor, call.model].filter(Boolean).join(" · ")),
      renderCall({ ...call, prompt: call.text ?? call.messages }),
    ]);
    const answerLine = createElement("p", {}, "Answer: ", createElement("b", { id: "asked-answer" }, answer));
    setChildren(content, answerLine, callElements);
  } catch (error) {
    setChildren(content, createErrorMessage(error.message));
  }
}

export function createUploadPanel() {
  let imageId = null;
  const preview = createElement("div", { class: "frames" });
  const label = "Your question";
  const questionInput = createElement("input", { "aria-label": label, placeholder: label, required: true });
  const uploadImage = createAction(async (file) => {
    ({ imageId } = await callApi("images", { body: file }));
    setChildren(preview, createElement("img", { src: getImageUrl(imageId), alt: file.name }));
    questionInput.focus();
  });
  const fileInput = createElement("input", { type: "file", accept: "image/*", "aria-label": "Photograph" });
  fileInput.onchange = () => fileInput.files[0] && uploadImage(fileInput.files[0]);
  document.ondragover = (event) => event.preventDefault();
  document.ondrop = (event) => {
    if (event.dataTransfer.files.length === 0) return;
    event.preventDefault();
    uploadImage(event.dataTransfer.files[0]);
  };
  const onsubmit = (event) => {
    event.preventDefault();
    const text = questionInput.value;
    if (imageId) showPrompts("ask-image", { image_id: imageId, text }, text);
    else setChildren(preview, createErrorMessage("Choose a photograph first, or drop one on the page."));
  };
  return createElement(
    "form",
    { id: "upload", class: "panel", onsubmit },
    createElement("h2", {}, "Your own photograph"),
    createElement("label", { class: "drop-target note" }, fileInput, "Choose a file, or drop one on the page"),
    preview,
    createElement("p", { class: "row" }, questionInput, createElement("button", {}, "Ask")),
  );
}

function renderSavedProgram({ file, command }) {
  const copyButton = createButton("Copy the command", async () => {
    await navigator.clipboard.writeText(command);
    copyButton.textContent = "Copied";
  });
  const message = createElement("p", {}, `Saved to ${file}. To run it on the full data set:`);
  return [message, createElement("pre", { id: "command" }, command), copyButton];
}

export function showSaveDialog(run) {
  const nameInput = createElement("input", { "aria-label": "Name", value: run.name, required: true });
  const errorContainer = createElement("div");
  const content = createElement("div");
  const saveTrial = createAction(async () => {
    try {
      const savedProgram = await callApi("save", { body: { trial: run.name, name: nameInput.value } });
      setChildren(content, renderSavedProgram(savedProgram));
      content.querySelector("button").focus();
    } catch (error) {
      setChildren(errorContainer, createErrorMessage(error.message));
      nameInput.select();
    }
  });
  const onsubmit = (event) => {
    event.preventDefault();
    saveTrial();
  };
  const submitButton = createElement("button", { class: "primary" }, "Save as");
  content.append(createElement("form", { class: "row", onsubmit }, nameInput, submitButton), errorContainer);
  showDialog(`Save ${run.name}`, content);
  nameInput.select();
}
