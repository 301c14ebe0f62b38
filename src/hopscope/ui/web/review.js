// Review of generated questions in the report: keep, drop or correct each, and download the result as a question set.
import { createButton, createElement, downloadJson, formatCount } from "./dom.js";
import { getMark, setMark } from "./marks.js";
import { data } from "./state.js";

const KEYS_DERIVED_FROM_ANSWER = ["semantic", "semanticStr", "answers", "steps", "ladder"];

// Return {question, answer, isDropped}, with only the keys that the user has changed.
export const getReview = (question) => getMark("review", question) ?? {};

function updateReview(question, changes) {
  const entries = Object.entries({ ...getReview(question), ...changes }).filter(([, value]) => value);
  setMark("review", question, entries.length > 0 ? Object.fromEntries(entries) : undefined);
}

function createCorrectionInput(question, key) {
  const input = createElement("input", { name: key });
  input.oninput = () => {
    const text = input.value.trim();
    updateReview(question, { [key]: text !== question.record[key] && text });
  };
  return input;
}

export function renderReviewControls(question) {
  if (!question.record) return null;
  const keepCheckbox = createElement("input", { type: "checkbox", class: "keep" });
  keepCheckbox.onchange = () => updateReview(question, { isDropped: !keepCheckbox.checked });
  const inputs = ["question", "answer"].map((key) => createCorrectionInput(question, key));
  const labels = inputs.map((input) => createElement("label", { class: "stacked" }, `Corrected ${input.name}`, input));
  const details = createElement("details", {}, createElement("summary", {}, "Correct"), labels);
  details.refresh = () => {
    const review = getReview(question);
    keepCheckbox.checked = !review.isDropped;
    details.open ||= Boolean(review.question ?? review.answer);
    for (const input of inputs) {
      const isTyping = input === document.activeElement && document.hasFocus();
      if (!isTyping) input.value = review[input.name] ?? question.record[input.name];
    }
  };
  return [createElement("label", {}, keepCheckbox, " Keep"), details];
}

// A corrected answer invalidates the record's GQA program and steps, so they are replaced by an explicit hop count.
function applyReview(question) {
  const { record, hops } = question;
  const { question: text = record.question, answer = record.answer } = getReview(question);
  if (answer === record.answer) return { ...record, question: text };
  const validEntries = Object.entries(record).filter(([key]) => !KEYS_DERIVED_FROM_ANSWER.includes(key));
  return { ...Object.fromEntries(validEntries), question: text, answer, hops };
}

function downloadQuestions(questions) {
  const records = new Map();
  for (const question of questions) {
    const id = records.has(question.id) ? `${question.id}-${records.size}` : question.id; // two sets may share an id
    records.set(id, applyReview(question));
  }
  downloadJson("questions.json", Object.fromEntries(records));
}

export function renderReviewDownload() {
  const generatedQuestions = data.questions.filter((question) => question.record);
  if (generatedQuestions.length === 0) return null;
  const keptQuestions = generatedQuestions.filter((question) => !getReview(question).isDropped);
  const label = `Download ${formatCount(keptQuestions.length, "kept question")}`;
  const attributes = { id: "download-questions", disabled: keptQuestions.length === 0 };
  return createButton(label, () => downloadQuestions(keptQuestions), attributes);
}
