// Polls the workbench server, and merges its trials and their results into `data`.
import { callApi } from "./api.js";
import { renderInBackground } from "./dom.js";
import { syncDraft } from "./draft.js";
import { data, getComparedRuns, view } from "./state.js";

const FAST_POLL_INTERVAL_MS = 150;
const SLOW_POLL_INTERVAL_MS = 1000;
const FAST_POLL_MIN_PROGRESS = 0.85;
const questionsById = new Map(data.questions.map((question) => [question.id, question]));
const cursorsByTrial = new Map(); // the number of results fetched, and the trial's version and job at that time
const pollListeners = { onState: () => {}, onConnection: () => {} };
let latestPollId = 0;
let isDisconnected = false;

const sleep = (milliseconds) => new Promise((resolve) => setTimeout(resolve, milliseconds));
export const isJobRunning = () => data.job?.status === "running";

function reportConnection(error) {
  isDisconnected = error !== null;
  pollListeners.onConnection(error);
}

async function fetchResults(run) {
  const cursor = cursorsByTrial.get(run.name);
  if (cursor?.version === run.version && !cursor.isPartial) return;
  // A running trial only appends rows, once it has dropped its failed ones. At its end, any row may be scored again.
  const isAppending = run.isRunning && cursor?.isPartial && run.errors === 0 && !cursor.hasErrors;
  const since = isAppending ? cursor.count : 0;
  const results = await callApi("results", { query: { trial: run.name, since } });
  if (since === 0) for (const question of data.questions) delete question.results[run.name];
  for (const result of results) questionsById.get(result.id).results[run.name] = result;
  const hasErrors = results.some((result) => result.error);
  const count = since + results.length;
  cursorsByTrial.set(run.name, { count, hasErrors, version: run.version, isPartial: run.isRunning });
}

// Poll quickly at the start and end of a trial. Wait at least five times `elapsedMs`, to leave the CPU to the model.
function computePollInterval({ done, total }, elapsedMs) {
  const isAtStartOrEnd = total > 0 && (done === 0 || done >= FAST_POLL_MIN_PROGRESS * total);
  return Math.max(isAtStartOrEnd ? FAST_POLL_INTERVAL_MS : SLOW_POLL_INTERVAL_MS, 5 * elapsedMs);
}

async function pollOnce(pollId, isInBackground) {
  const startTime = performance.now();
  const state = await callApi("state", { query: { run: view.run ?? "", against: view.against ?? "" } });
  if (pollId !== latestPollId) return;
  Object.assign(data, state);
  for (const run of getComparedRuns()) await fetchResults(run);
  if (isInBackground && isJobRunning()) renderInBackground(pollListeners.onState);
  else pollListeners.onState();
  if (!isJobRunning()) return;
  const pollAgain = () => pollId === latestPollId && pollOnce(pollId, true).catch(reportConnection);
  setTimeout(pollAgain, computePollInterval(data.job, performance.now() - startTime));
}

// Fetch and render the state, and go on doing so while a job is running. A newer call cancels this one.
export const pollState = () => pollOnce(++latestPollId, false).catch(reportConnection);

// Follow the edits and jobs of other tabs. `onState` renders `data`, and `onConnection` gets an error or null.
export async function watchServer(listeners) {
  Object.assign(pollListeners, listeners);
  for (;;) {
    await sleep(SLOW_POLL_INTERVAL_MS);
    try {
      const revisions = await callApi("revisions");
      await syncDraft(revisions.draft);
      const isOutdated = isDisconnected || revisions.jobCount !== data.jobCount;
      if (isDisconnected) reportConnection(null);
      if (isOutdated) await pollState();
    } catch (error) {
      reportConnection(error);
    }
  }
}
