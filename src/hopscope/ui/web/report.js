// Entry point of the static HTML report.
import { renderCharts } from "./charts.js";
import { renderDemoCheckbox, renderDemoDownload } from "./demo_selection.js";
import { formatCount, getElement } from "./dom.js";
import { renderHistory } from "./history.js";
import { exportMarks, importMarks, onMarksChange } from "./marks.js";
import { renderMarksButton } from "./marks_dialog.js";
import { renderQuestionList } from "./question_list.js";
import { renderReviewControls, renderReviewDownload } from "./review.js";
import { amendLink, data, startRouter, view } from "./state.js";
import { renderVerdict } from "./verdict.js";

// Render all that depends on the marks. Cards are cached, so their controls are updated in place, by `refresh`.
function renderMarks() {
  const renderActions = (question) => [renderDemoCheckbox(question), renderReviewControls(question)];
  renderQuestionList(data.runs, renderActions, [renderDemoDownload(), renderReviewDownload(), renderMarksButton()]);
  for (const control of getElement("cards").querySelectorAll("footer > *")) control.refresh?.();
  amendLink({ ticks: new URLSearchParams(exportMarks("tick")).toString() });
}

function renderReport() {
  renderVerdict();
  renderCharts(data.runs);
  renderMarks();
}

const importLinkedTicks = () => importMarks("tick", Object.fromEntries(new URLSearchParams(view.ticks)));

getElement("subtitle").textContent = formatCount(data.questions.length, "question");
renderHistory();
startRouter(renderReport, importLinkedTicks);
onMarksChange(renderMarks);
