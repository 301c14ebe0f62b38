// The dialog that lists the user's ticks and reviews, clears them, and saves or loads them as a file.
import { createButton, createElement, createNote, downloadJson, formatCount, showDialog } from "./dom.js";
import { clearMarks, exportMarks, getMark, importMarks, listMarked, setMark } from "./marks.js";

const describeTick = (runName) => runName && `Ticked under ${runName}`;

function describeReview({ isDropped, question, answer }) {
  const changes = [isDropped && "Dropped", question && `Question: ${question}`, answer && `Answer: ${answer}`];
  return changes.filter(Boolean).join(" · ");
}

function renderMarkList(kind, title, describeMark) {
  const questions = listMarked(kind);
  const createAction = (label, action) =>
    createButton(label, () => {
      action();
      showMarks();
    });
  const items = questions.map((question) =>
    createElement(
      "li",
      {},
      createElement("div", {}, question.question, createNote(describeMark(getMark(kind, question)))),
      createAction("Remove", () => setMark(kind, question, undefined)),
    ),
  );
  const clearAll = () => confirm(`Remove ${formatCount(questions.length, kind)}?`) && clearMarks(kind);
  const clearButton = items.length > 0 && createAction(`Clear ${kind}s`, clearAll);
  return [
    createElement("header", {}, createElement("h3", {}, `${title} (${items.length})`), clearButton),
    createElement("ul", { class: "marks" }, items),
  ];
}

async function loadMarksFile(file) {
  try {
    const { ticks, reviews } = JSON.parse(await file.text());
    if (!ticks || !reviews) throw new Error('it has no "ticks" and "reviews"');
    const loadedCount = importMarks("tick", ticks) + importMarks("review", reviews);
    const totalCount = Object.keys(ticks).length + Object.keys(reviews).length;
    showMarks(`Loaded ${loadedCount} of the ${formatCount(totalCount, "mark")} in ${file.name}.`);
  } catch (error) {
    showMarks(`Can't load ${file.name}: ${error.message}.`);
  }
}

function showMarks(status) {
  const fileInput = createElement("input", { type: "file", accept: ".json", hidden: true });
  fileInput.onchange = () => loadMarksFile(fileInput.files[0]);
  const saveFile = () => downloadJson("marks.json", { ticks: exportMarks("tick"), reviews: exportMarks("review") });
  const fileButtons = [createButton("Save to a file", saveFile), createButton("Load a file", () => fileInput.click())];
  showDialog(
    "Ticks and reviews",
    createElement("p", { class: "row" }, fileButtons, fileInput),
    status && createElement("p", { class: "notice", role: "status" }, status),
    renderMarkList("tick", "Examples", describeTick),
    renderMarkList("review", "Reviews", describeReview),
  );
}

export function renderMarksButton() {
  const markCount = listMarked("tick").length + listMarked("review").length;
  return createButton(`Ticks and reviews (${markCount})`, () => showMarks(), { id: "show-marks" });
}
