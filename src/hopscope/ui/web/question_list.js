// Renders the paginated list of question cards.
import { renderCard } from "./cards.js";
import { createButton, createElement, getElement, reveal, setChildren } from "./dom.js";
import { filterQuestions, getDiagnosedRun, renderFilters } from "./filters.js";
import { data, getSelectedRun, updateView, view } from "./state.js";

const PAGE_SIZE = 24;
const cardCache = new WeakMap(); // reusing an unchanged card preserves its open <details> and typed input

function renderPagination(idPrefix, page, pageCount) {
  if (pageCount === 1) return null;
  // A disabled button would lose the keyboard focus, so one without a target only has `aria-disabled`.
  const renderPageButton = (label, targetPage) => {
    const isDisabled = targetPage < 1 || targetPage > pageCount;
    const openPage = () => {
      if (isDisabled) return;
      updateView({ page: String(targetPage) });
      reveal(getElement("questions"));
    };
    return createButton(label, openPage, { id: `${idPrefix}-${label}`, "aria-disabled": String(isDisabled) });
  };
  const pageLabel = createElement("span", { class: "note" }, `Page ${page} of ${pageCount}`);
  const controls = [renderPageButton("Previous", page - 1), pageLabel, renderPageButton("Next", page + 1)];
  return createElement("span", { class: "row" }, controls);
}

function getCachedCard(question, runs, renderActions) {
  const results = runs.map((run) => [run.name, question.results[run.name]]);
  const cacheKey = JSON.stringify([results, getSelectedRun()?.name, getDiagnosedRun()?.name, view.boxes]);
  if (cardCache.get(question)?.cacheKey !== cacheKey) {
    cardCache.set(question, { cacheKey, card: renderCard(question, runs, renderActions(question)) });
  }
  return cardCache.get(question).card;
}

// `renderActions(question)` returns the controls in a card's footer. `toolbar` is shown beside the question count.
export function renderQuestionList(runs, renderActions, toolbar, questions = filterQuestions()) {
  const pageCount = Math.max(1, Math.ceil(questions.length / PAGE_SIZE));
  const page = Math.min(Math.max(Number.parseInt(view.page, 10) || 1, 1), pageCount);
  const countText = `${questions.length} of ${data.questions.length} questions`;
  const countLabel = createElement("span", { id: "count", role: "status" }, countText);
  const pageQuestions = questions.slice((page - 1) * PAGE_SIZE, page * PAGE_SIZE);
  const cards = pageQuestions.map((question) => getCachedCard(question, runs, renderActions));
  const emptyMessage = cards.length === 0 && createElement("p", { class: "empty" }, "No question matches the filters.");
  renderFilters();
  setChildren(getElement("top-pages"), countLabel, toolbar, renderPagination("top", page, pageCount));
  setChildren(getElement("cards"), cards, emptyMessage);
  setChildren(getElement("bottom-pages"), renderPagination("bottom", page, pageCount));
}
