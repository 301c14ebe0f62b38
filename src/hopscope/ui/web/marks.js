// The user's marks in the report: "tick" selects a question as an example, and "review" corrects or drops it.
// Each mark is one localStorage item, keyed by its question's `key`. So tabs merge their changes, and marks stay on
// their questions when the report is written again.
import { data } from "./state.js";

const MARK_VALIDATORS = {
  tick: (runName) => typeof runName === "string",
  review: (review) =>
    review?.constructor === Object &&
    [review.question, review.answer].every((text) => typeof (text ?? "") === "string"),
};
const KEY_PREFIX = "hopscope ";
const marks = new Map(); // a copy of the stored items, which keeps the page working if the browser blocks storage
const listeners = [];

const getItemKey = (kind, questionKey) => `${KEY_PREFIX}${kind} ${questionKey}`;

function readStoredMarks() {
  try {
    const items = Object.entries(localStorage).filter(([key]) => key.startsWith(KEY_PREFIX));
    marks.clear();
    for (const [key, text] of items) marks.set(key, JSON.parse(text));
  } catch {
    // Storage is blocked, so `marks` is the only copy.
  }
}

function writeMark(itemKey, value) {
  if (value === undefined) marks.delete(itemKey);
  else marks.set(itemKey, value);
  try {
    if (value === undefined) localStorage.removeItem(itemKey);
    else localStorage.setItem(itemKey, JSON.stringify(value));
  } catch {
    // Storage is blocked or full, so `marks` is the only copy.
  }
}

function notifyListeners() {
  for (const listener of listeners) listener();
}

export const onMarksChange = (listener) => listeners.push(listener);
export const getMark = (kind, question) => marks.get(getItemKey(kind, question.key));
export const listMarked = (kind) => data.questions.filter((question) => getMark(kind, question) !== undefined);

// Set one mark. An undefined `value` removes it.
export function setMark(kind, question, value) {
  writeMark(getItemKey(kind, question.key), value);
  notifyListeners();
}

export function clearMarks(kind) {
  for (const question of listMarked(kind)) writeMark(getItemKey(kind, question.key), undefined);
  notifyListeners();
}

// Return this report's marks of one kind, by question key.
export function exportMarks(kind) {
  return Object.fromEntries(listMarked(kind).map((question) => [question.key, getMark(kind, question)]));
}

// Add a result of `exportMarks` to the marks, and return how many of its entries apply to this report.
export function importMarks(kind, valuesByKey) {
  const questions = data.questions.filter((question) => MARK_VALIDATORS[kind](valuesByKey?.[question.key]));
  for (const question of questions) writeMark(getItemKey(kind, question.key), valuesByKey[question.key]);
  notifyListeners();
  return questions.length;
}

readStoredMarks();
addEventListener("storage", () => {
  readStoredMarks();
  notifyListeners();
});
