// Renders the card of one question: its images, gold answer, annotations and each run's result.
import { createElement, createNote, createTag, formatValue } from "./dom.js";
import { renderImages } from "./figure.js";

const PROBE_TITLES = {
  step: (hop) => `Step ${hop}`,
  crop: (hop) => `Step ${hop} on a crop`,
  remaining: (hop) => `After step ${hop}`,
  blind: () => "Without the image",
};
const formatStep = (step) => (Array.isArray(step) ? `(${step.join(", ")})` : formatValue(step));
const renderError = (error) => error && createElement("p", { class: "bad" }, error);

function renderStepLabel(label) {
  return [
    createTag(label.type, label.type === "visual" ? "good" : "warn"),
    label.not_found?.length > 0 && createNote(`Not found: ${label.not_found.join(", ")}`),
  ];
}

function renderPath(path, labels = [], falseLinkIndex = null) {
  const steps = Array.isArray(path) ? path : [path].filter(Boolean);
  const items = steps.map((step, index) => {
    const label = labels[index] && renderStepLabel(labels[index]);
    return createElement("li", {}, formatStep(step), " ", label, index === falseLinkIndex && createTag("false", "bad"));
  });
  return items.length > 0 && createElement("ol", {}, items);
}

function renderProbe(probe) {
  const expected = !probe.correct && ` (expected: ${probe.gold})`;
  const answer = createElement("b", { class: probe.correct ? "good" : "bad" }, probe.answer);
  const title = createElement("span", { class: "note" }, `${PROBE_TITLES[probe.kind](probe.hop)}: `);
  return createElement("li", {}, title, probe.question, " ", answer, expected);
}

function renderDiagnosis(diagnosis) {
  if (!diagnosis) return null;
  const { cause, reason, failedProbe, probes } = diagnosis;
  const renderProbes = (shownProbes) => createElement("ul", { class: "probes" }, shownProbes.map(renderProbe));
  const summary = createElement("summary", {}, `Oracle probes (${probes.length})`);
  return [
    cause && createNote(createTag(cause, "warn"), reason),
    failedProbe && renderProbes([failedProbe]),
    probes.length > 0 && createElement("details", {}, summary, renderProbes(probes)),
  ];
}

export function renderCall(call) {
  const prompt = Array.isArray(call.prompt) ? call.prompt.map((turn) => turn.join(": ")).join("\n") : call.prompt;
  const reasoning = call.reasoning && createElement("i", {}, `${call.reasoning}\n`);
  return createElement("pre", {}, String(prompt), "\n", reasoning, createElement("b", {}, `→ ${call.output}`));
}

function renderCalls(calls) {
  if (!calls?.length) return null;
  const summary = createElement("summary", {}, `Prompts and raw outputs (${calls.length})`);
  return createElement("details", {}, summary, calls.map(renderCall));
}

function renderScore(score) {
  if (score === null) return null;
  if (score >= 1) return createTag("right", "good");
  return score > 0 ? createTag("partly right", "warn") : createTag("wrong", "bad");
}

function renderAnswerLine(source, answer, ...tags) {
  const label = createElement("span", { class: "note" }, `${source} `);
  return createElement("p", { class: "answer" }, label, createElement("b", {}, answer), " ", tags);
}

function renderResult(run, result) {
  if (!result) return null;
  const answer = result.answer ?? "no answer";
  return createElement(
    "div",
    { class: "response" },
    renderAnswerLine(run.name, answer, renderScore(result.score), result.truncated && createTag("cut", "warn")),
    renderError(result.error),
    renderPath(result.path),
    renderDiagnosis(result.diagnosis),
    renderCalls(result.calls),
  );
}

function renderAnnotation(annotation) {
  return createElement(
    "div",
    { class: "response" },
    createNote(annotation.source),
    renderError(annotation.error),
    renderPath(annotation.path, annotation.steps, annotation.falseLinkIndex),
    (annotation.simpler ?? []).map((text) => createNote(`From: ${text}`)),
    renderCalls(annotation.calls),
  );
}

export function renderCard(question, runs, actions) {
  const labels = [question.id, ...Object.values(question.groups).slice(0, 4)];
  const choices = question.choices?.map((choice) => createElement("li", {}, choice));
  const conflictNotice = "Another source gives this question another gold answer.";
  return createElement(
    "article",
    {},
    renderImages(question),
    createElement("h3", {}, question.question),
    createNote(labels.filter((label) => label !== "(none)").join(" · ")),
    choices && createElement("ol", { type: "A" }, choices),
    question.gold !== null && renderAnswerLine("Gold", question.gold),
    question.hasGoldConflict && createElement("p", { class: "notice" }, conflictNotice),
    question.annotations.map(renderAnnotation),
    runs.map((run) => renderResult(run, question.results[run.name])),
    createElement("footer", { class: "row" }, actions),
  );
}
