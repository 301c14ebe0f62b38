// Converts a question and a run's result into the text fields of a few-shot demo.

// The demo has the gold answer, and the run's rationale only if it led to that answer.
export function buildDemoFields(question, run) {
  const result = question.results[run?.name];
  const fields = { question: question.question, answer: question.gold ?? result?.answer };
  if (question.choices) fields.choices = question.choices;
  const isCorrect = result && (question.gold === null || result.score >= 1);
  const hasRationale = isCorrect && run.program?.endsWith("cot") && result.path.length > 0;
  return hasRationale ? { ...fields, rationale: result.path, possible_answer: result.firstAnswer } : fields;
}
