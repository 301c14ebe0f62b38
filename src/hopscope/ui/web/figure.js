// Renders a question's images with numbered bounding boxes. Labels go in the caption, where they cover nothing.
import { createElement, createNote, formatPercent, showDialog } from "./dom.js";
import { getDiagnosedRun } from "./filters.js";
import { data, view } from "./state.js";

const NUMBER_SIZE = 0.08; // the space that a box's number takes, as a fraction of the image size
const formatCenter = (box, axis) => formatPercent((box[axis] + box[axis + 2]) / 2);

export const getImageUrl = (imageId) => (data.isLive ? `images/${imageId}${location.search}` : data.imageUrls[imageId]);

function renderLinks({ objects = [], falseLinkIndex }) {
  return objects.slice(1).map((end, index) =>
    createElement("line", {
      class: index === falseLinkIndex && "false-link",
      x1: formatCenter(objects[index].box, 0),
      y1: formatCenter(objects[index].box, 1),
      x2: formatCenter(end.box, 0),
      y2: formatCenter(end.box, 1),
    }),
  );
}

function renderBox({ box: [left, top, right, bottom], isFailure }) {
  const [x, y, width, height] = [left, top, right - left, bottom - top].map(formatPercent);
  return createElement("rect", { x, y, width, height, class: isFailure && "failed-step" });
}

// The number goes above its box, or else below it, so that it can't cover a small object.
// It shifts right once for each earlier box whose top-left corner is nearby.
function renderBoxNumber({ box: [left, top, , bottom] }, index, objects) {
  const isNearby = ({ box }) => Math.hypot(box[0] - left, box[1] - top) < NUMBER_SIZE;
  const nearbyCount = objects.slice(0, index).filter(isNearby).length;
  const hasRoomAbove = top > NUMBER_SIZE;
  const y = !hasRoomAbove && bottom < 1 - NUMBER_SIZE ? bottom : top;
  const position = { x: formatPercent(left), y: formatPercent(y), dx: 2 + 16 * nearbyCount };
  return createElement("text", { ...position, dy: hasRoomAbove ? -5 : 16 }, index + 1);
}

// Return the distinct boxes of the annotations, and that of the step at which the diagnosed run failed.
function listBoxes(question) {
  const steps = question.annotations.flatMap((annotation) => annotation.steps ?? []);
  const chainObjects = question.annotations.flatMap((annotation) => annotation.objects ?? []);
  const objects = [...chainObjects, ...steps.flatMap((step) => step.boxes ?? [])];
  const failure = question.results[getDiagnosedRun()?.name]?.diagnosis?.failedProbe;
  if (failure?.box) objects.push({ name: `failed step ${failure.hop}`, box: failure.box, isFailure: true });
  return [...new Map(objects.map((object) => [`${object.name} ${object.box}`, object])).values()];
}

function renderOverlay(question, objects) {
  const shapes = [question.annotations.map(renderLinks), objects.map(renderBox), objects.map(renderBoxNumber)];
  return createElement("svg", { "aria-hidden": true }, shapes);
}

function renderFigure(question, onclick) {
  const objects = view.boxes === "hidden" ? [] : listBoxes(question);
  const frames = question.imageIds.map((imageId, index) => {
    const fileName = question.images[index];
    if (imageId === null) return createNote(`${fileName} is not available`);
    const image = createElement("img", { src: getImageUrl(imageId), alt: fileName, loading: "lazy" });
    const overlay = index === 0 && objects.length > 0 && renderOverlay(question, objects);
    if (!onclick) return createElement("div", { class: "frame" }, image, overlay);
    const attributes = { class: "frame", type: "button", onclick, "aria-label": `Enlarge ${fileName}` };
    return createElement("button", attributes, image, overlay);
  });
  const legend = objects.map((object, index) => `${index + 1}: ${object.name}`).join(" · ");
  const caption = legend && createElement("figcaption", {}, legend);
  const gallery = createElement("div", { class: onclick ? "frames" : "frames enlarged" }, frames);
  return createElement("figure", {}, gallery, caption);
}

export function renderImages(question) {
  if (question.images.length === 0) return null;
  return renderFigure(question, () => showDialog(question.question, renderFigure(question)));
}
