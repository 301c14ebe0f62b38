// The editor's content. The server stores it: each change is sent at once, and other tabs load it by its revision.
import { callApi } from "./api.js";

// `label` names the trial that `program` equals, and is null after an edit. `problem` says why a change was lost.
export const draft = { revision: null, label: null, program: null, problem: null };
const draftListeners = { onLoad: () => {}, onStatus: () => {} };
let pendingSave = null;
let hasUnsentChange = false;

// `onLoad` is called when `draft.program` is replaced, and `onStatus` when `label` or `problem` changes.
export const watchDraft = (listeners) => Object.assign(draftListeners, listeners);

export async function loadDraft(problem = null) {
  Object.assign(draft, await callApi("draft"), { problem });
  hasUnsentChange = false;
  draftListeners.onLoad();
}

// Send the draft until the server has its latest state. Changes that are made during a request share the next one.
async function sendChanges() {
  try {
    while (hasUnsentChange) {
      hasUnsentChange = false;
      const { revision, label, program } = draft;
      const { isStored } = await callApi("draft", { body: { revision, label, program } });
      if (isStored) Object.assign(draft, { revision: revision + 1, problem: null });
      else await loadDraft("Another tab changed the program first. This is its version.");
    }
  } catch (error) {
    draft.problem = `Not saved: ${error.message}`;
  }
  pendingSave = null;
  draftListeners.onStatus();
}

// Store the draft after a change. `label` is the trial that it now equals.
export function saveDraft(label = null) {
  draft.label = label;
  hasUnsentChange = true;
  pendingSave ??= sendChanges();
  draftListeners.onStatus();
}

// Load the draft if the server's `revision` is newer than this tab's.
export async function syncDraft(revision) {
  if (!pendingSave && revision > draft.revision) await loadDraft();
}

// Replace the draft with the program of `trial`, or the starting program for null. Return false if the user declines.
export async function restoreDraft(trial) {
  if (draft.label === null && !confirm("The editor has changes that were never run. Replace them?")) return false;
  await pendingSave;
  await callApi("restore", { body: { trial } });
  await loadDraft();
  return true;
}
