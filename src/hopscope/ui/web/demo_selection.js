// Ticking questions as few-shot examples in the report, and their download as one saved program.
// A tick's value is the name of the run that was shown, which supplies the example's rationale.
import { buildDemoFields } from "./demo_fields.js";
import { createButton, createElement, downloadJson, formatCount } from "./dom.js";
import { getMark, listMarked, setMark } from "./marks.js";
import { getReview } from "./review.js";
import { data, findRun, getSelectedRun } from "./state.js";

const getTickedRun = (question) => findRun(getMark("tick", question));

export function renderDemoCheckbox(question) {
  if (question.imageIds.includes(null) || !buildDemoFields(question, getSelectedRun()).answer) return null;
  const checkbox = createElement("input", { type: "checkbox" });
  checkbox.onchange = () => setMark("tick", question, checkbox.checked ? (getSelectedRun()?.name ?? "") : undefined);
  const label = createElement("label", {}, checkbox, " Use as an example");
  label.refresh = () => {
    checkbox.checked = getMark("tick", question) !== undefined;
  };
  return label;
}

// A corrected question gets no rationale, since the run wrote that for the original.
function buildDemo(question) {
  const { question: text = question.question, answer = question.gold } = getReview(question);
  const isCorrected = text !== question.question || answer !== question.gold;
  const run = isCorrected ? undefined : getTickedRun(question);
  const fields = buildDemoFields({ ...question, question: text, gold: answer }, run);
  const images = question.files.map((path, index) => ({ path, sha256: question.digests[index] }));
  if (images.length === 0) return fields;
  return { image: images.length > 1 ? images : images[0], ...fields };
}

// Return the run under which the most questions were ticked. A tie goes to the run that ranks higher.
function selectProgramRun(questions) {
  const questionsByRun = Map.groupBy(questions, getTickedRun);
  const countTicks = (run) => questionsByRun.get(run)?.length ?? 0;
  return data.runs.toSorted((first, second) => countTicks(second) - countTicks(first))[0];
}

export function renderDemoDownload() {
  const questions = listMarked("tick").filter((question) => !getReview(question).isDropped);
  const demos = questions.map(buildDemo).filter((demo) => demo.answer);
  if (demos.length === 0) return null;
  const run = selectProgramRun(questions);
  const program = { format_version: 2, program: "direct", ...run?.savedProgram, demos };
  const label = `Download ${formatCount(demos.length, "example")} for ${run?.name ?? "direct"}`;
  const download = () => downloadJson("demonstrations.json", program);
  return createButton(label, download, { id: "download-examples", class: "primary" });
}
