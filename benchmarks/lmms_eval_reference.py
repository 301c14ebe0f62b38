"""The lmms-eval side of `lmms_eval_parity.py`, which runs it with the Python of lmms-eval's own environment.

It reads {task: {"responses", "metric"}} from a file, and writes each task's prompts, token counts and score to another.
The working directory holds the local data sets, under the repository names that the tasks load.
"""

import json
import sys
from pathlib import Path
from types import SimpleNamespace

import transformers
from lmms_eval.protocol import ChatMessages
from lmms_eval.tasks import TaskManager, get_task_dict


def describe_request(task, document, processor):
    """Build the model inputs as lmms-eval's `huggingface` model does, and return the prompt and its token counts."""
    messages = ChatMessages(messages=task.doc_to_messages(document))
    prompt = processor.apply_chat_template(messages.to_hf_messages(), tokenize=False, add_generation_prompt=True)
    images = messages.extract_media()[0]
    token_ids = processor(text=[prompt], images=images or None)["input_ids"][0]
    return {
        "prompt": prompt,
        "input_tokens": len(token_ids),
        "visual_tokens": list(token_ids).count(processor.image_token_id),
    }


def compute_score(task, documents, responses, metric):
    results = [task.process_results(doc, [response]) for doc, response in zip(documents, responses, strict=True)]
    values = [result[metric] for result in results if metric in result]
    arguments = SimpleNamespace(output_path="lmms-output")
    if metric == "gpt_eval_score":  # MMBench's default aggregation calls an LLM; its static one does not
        from lmms_eval.tasks.mmbench.en_utils import mmbench_aggregate_dev_results_static

        return mmbench_aggregate_dev_results_static(values, arguments)
    aggregate = task.aggregation()[metric]
    return aggregate(values, arguments) if metric == "llm_as_judge_eval" else aggregate(values)


def main(model_directory, input_file, output_file):
    processor = transformers.AutoProcessor.from_pretrained(model_directory)
    task_manager = TaskManager()
    reference = {}
    for name, case in json.loads(Path(input_file).read_text()).items():
        (task,) = get_task_dict([name], task_manager, task_type="chat").values()
        documents = list(task.test_docs())
        reference[name] = {
            "requests": [describe_request(task, document, processor) for document in documents],
            "score": float(compute_score(task, documents, case["responses"], case["metric"])),
        }
    Path(output_file).write_text(json.dumps(reference))


if __name__ == "__main__":
    main(*sys.argv[1:])
