// Plots a suite's accuracy over time: one chart for each data set, and one line for each back end and program.
import { RUN_COLORS } from "./charts.js";
import { createElement, createNote, formatCount, getElement, setChildren } from "./dom.js";
import { data } from "./state.js";

const PLOT = { width: 400, height: 200, left: 32, right: 390, top: 10, bottom: 175 };
const BACKEND_DASHES = ["none", "7 4", "2 3", "9 3 2 3"];

const listDistinct = (values) => [...new Set(values)];
const formatTime = (time) => new Date(time).toLocaleString("en", { dateStyle: "medium", timeStyle: "short" });
const getSeriesName = (point) => `${point.backend}/${point.program}`;

// Return a function that maps [low, high] onto [start, end], or an empty interval onto the middle.
function createScale(low, high, start, end) {
  return (value) => start + (end - start) * (high > low ? (value - low) / (high - low) : 0.5);
}

function describePoint(point) {
  const { number, commit } = point.invocation;
  const range = point.interval?.map((bound) => bound.toFixed(1)).join(" to ");
  return [
    `${getSeriesName(point)}: ${range ? `${point.accuracy.toFixed(2)} (${range}), ${point.metric}` : "no result"}`,
    `Invocation ${number}, ${formatTime(point.time)}${commit ? `, commit ${commit.slice(0, 8)}` : ""}`,
    ...point.failed_gates.map((gate) => `Failed: ${gate}`),
  ].join("\n");
}

// A point without a result lies on the time axis.
function renderMarker(point, x, y, color) {
  const title = createElement("title", {}, describePoint(point));
  if (point.failed_gates.length === 0) return createElement("circle", { cx: x, cy: y, r: 3.5, fill: color }, title);
  const size = { x: x - 4.5, y: y - 4.5, width: 9, height: 9 };
  return createElement("rect", { ...size, fill: color, stroke: "var(--bad)", "stroke-width": 2.5 }, title);
}

function renderSeries(points, getX, getY, stroke) {
  const scored = points.filter((point) => point.accuracy !== null);
  // Scores of different metrics are not joined.
  const lines = listDistinct(scored.map((point) => point.metric)).map((metric) => {
    const vertices = scored.filter((point) => point.metric === metric);
    const coordinates = vertices.map((point) => `${getX(point.time)},${getY(point.accuracy)}`);
    return createElement("polyline", { points: coordinates.join(" "), fill: "none", ...stroke });
  });
  const markers = points.map((point) =>
    renderMarker(point, getX(point.time), point.accuracy === null ? PLOT.bottom : getY(point.accuracy), stroke.stroke),
  );
  return [lines, markers];
}

function renderHistoryChart(dataName, points, strokes) {
  const accuracies = points.map((point) => point.accuracy).filter((accuracy) => accuracy !== null);
  if (accuracies.length === 0) accuracies.push(0, 100);
  const low = Math.max(0, 10 * Math.floor((Math.min(...accuracies) - 2) / 10));
  const high = Math.min(100, 10 * Math.ceil((Math.max(...accuracies) + 2) / 10));
  const [start, end] = [points[0].time, points.at(-1).time];
  const getX = createScale(start, end, PLOT.left + 8, PLOT.right);
  const getY = createScale(low, high, PLOT.bottom, PLOT.top);
  const gridLines = [low, (low + high) / 2, high].map((tick) => [
    createElement("line", { x1: PLOT.left, x2: PLOT.right, y1: getY(tick), y2: getY(tick), stroke: "var(--line)" }),
    createElement("text", { x: PLOT.left - 6, y: getY(tick) + 4, "text-anchor": "end" }, String(tick)),
  ]);
  const timeLabels = listDistinct([start, end]).map((time, index) => {
    const anchor = start === end ? "middle" : ["start", "end"][index];
    return createElement("text", { x: getX(time), y: PLOT.height - 4, "text-anchor": anchor }, formatTime(time));
  });
  const series = [...Map.groupBy(points, getSeriesName)].map(([name, seriesPoints]) =>
    renderSeries(seriesPoints, getX, getY, strokes.get(name)),
  );
  const attributes = { viewBox: `0 0 ${PLOT.width} ${PLOT.height}`, role: "img", "aria-label": dataName };
  const chart = createElement("svg", attributes, gridLines, timeLabels, series);
  return createElement("div", { class: "history-chart" }, createElement("h3", {}, dataName), chart);
}

// Return the stroke attributes by series name: a color for each program, and a dash pattern for each back end.
function assignStrokes(points) {
  const programs = listDistinct(points.map((point) => point.program));
  const backends = listDistinct(points.map((point) => point.backend));
  const getStroke = (point) => ({
    stroke: RUN_COLORS[programs.indexOf(point.program) % RUN_COLORS.length],
    "stroke-dasharray": BACKEND_DASHES[backends.indexOf(point.backend) % BACKEND_DASHES.length],
    "stroke-width": 2,
  });
  return new Map(points.map((point) => [getSeriesName(point), getStroke(point)]));
}

function renderLegendEntry([name, stroke]) {
  const line = createElement("line", { x1: 0, x2: 26, y1: 4, y2: 4, ...stroke });
  return createElement("span", {}, createElement("svg", { width: 30, height: 8 }, line), name);
}

function renderLatestOutcome(invocation) {
  const failures = invocation.runs.flatMap((run) =>
    run.failed_gates.map((gate) => createElement("li", {}, `${run.data}/${getSeriesName(run)}: ${gate}`)),
  );
  const subject = `Invocation ${invocation.number} of ${formatTime(invocation.started_at)}`;
  if (failures.length === 0) return createElement("p", {}, `${subject} passed.`);
  return [
    createElement("p", { class: "history-failure" }, `${subject} failed ${formatCount(failures.length, "gate")}:`),
    createElement("ul", { class: "scrolling note" }, failures),
  ];
}

function renderSuiteHistory({ name, invocations }) {
  const points = invocations.flatMap((invocation) =>
    invocation.runs.map((run) => ({ ...run, invocation, time: Date.parse(invocation.started_at) })),
  );
  const strokes = assignStrokes(points);
  const charts = [...Map.groupBy(points, (point) => point.data)].map(([dataName, dataPoints]) =>
    renderHistoryChart(dataName, dataPoints, strokes),
  );
  return createElement(
    "div",
    { class: "panel" },
    createElement("h2", {}, `${name}: accuracy over ${formatCount(invocations.length, "invocation")}`),
    createElement("div", { class: "history-charts" }, charts),
    createElement("div", { class: "row history-legend" }, [...strokes].map(renderLegendEntry)),
    createNote("A square failed a gate. Point at a marker for its interval and commit."),
    renderLatestOutcome(invocations.at(-1)),
  );
}

export function renderHistory() {
  getElement("history").hidden = data.history.length === 0;
  setChildren(getElement("history"), data.history.map(renderSuiteHistory));
}
