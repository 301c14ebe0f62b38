"""Test that `optimize` tunes and scores the prompt that `evaluate` sends for a benchmark."""

import re

import pytest
from scripted import build_scripted_config
from support import write_jsonl

import hopscope
from hopscope.core.prompt import TaskPrompt

TASK_INSTRUCTION = "Reply with the number alone."


class AdditionTask(hopscope.Task):
    def build_prompt(self, sample):
        return TaskPrompt(f"Arithmetic: {sample.question}", TASK_INSTRUCTION)


@pytest.fixture
def data_file(tmp_path):
    rows = [{"question": f"What is {number} and 1?", "answer": str(number + 1)} for number in range(40)]
    return write_jsonl(tmp_path / "addition.jsonl", rows)


def collect_prompts(engine):
    prompts = {request.turns for request in engine.requests}
    engine.requests.clear()
    return prompts


def test_holdout_split_gets_the_prompts_that_evaluate_sends(data_file, tmp_path, monkeypatch):
    config, engine = build_scripted_config(monkeypatch, lambda _: "many")
    options = {"task": AdditionTask, "config": config}
    program_file = tmp_path / "tuned.json"
    hopscope.optimize(data_file, optimizer="labeled", shots=1, keep_any=True, out=program_file, **options)
    tuning_prompts = collect_prompts(engine)

    hopscope.evaluate(data_file, program="direct", out=tmp_path / "before", **options)
    prompts_before = collect_prompts(engine)
    hopscope.evaluate(data_file, program=program_file, out=tmp_path / "after", **options)
    prompts_after = collect_prompts(engine)
    assert (("user", (f"Arithmetic: What is 0 and 1?\n{TASK_INSTRUCTION}",)),) in prompts_before
    assert len(tuning_prompts) == 20  # 10 holdout questions, without and with the demo
    assert tuning_prompts <= prompts_before | prompts_after


@pytest.mark.slow
def test_auto_extends_the_instruction_of_the_task(data_file, tmp_path, monkeypatch):
    messages = []

    def respond(message):
        messages.append(message)
        if "Mistakes:" in message:
            return f"{TASK_INSTRUCTION} Add carefully."
        number = int(re.search(r"What is (\d+)", message)[1])
        return str(number + 1) if "Add carefully." in message else "many"

    config, _ = build_scripted_config(monkeypatch, respond)
    program_file = tmp_path / "tuned.json"
    hopscope.optimize(data_file, task=AdditionTask, out=program_file, config=config, budget=500)
    proposal_request = next(message for message in messages if "Mistakes:" in message)
    assert f"Instruction: {TASK_INSTRUCTION}" in proposal_request
    assert any(message.endswith(f"{TASK_INSTRUCTION} Give a very brief answer.") for message in messages)
    summary = hopscope.evaluate(data_file, task=AdditionTask, program=program_file, out=tmp_path / "run", config=config)
    assert summary["accuracy"] == 100
