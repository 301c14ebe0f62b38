// Renders the word-level difference between two programs and their back ends.
import { createElement, createNote } from "./dom.js";

const SEGMENT_TAGS = { equal: "span", removed: "del", added: "ins" };

export function renderDiff(entries) {
  if (entries.length === 0) return createNote("The programs and their back ends are the same.");
  const rows = entries.map(({ label, segments }) => {
    const words = segments.map(([operation, text]) => createElement(SEGMENT_TAGS[operation], {}, text));
    return [createElement("dt", {}, label), createElement("dd", {}, words)];
  });
  return createElement("dl", { class: "diff" }, rows);
}
