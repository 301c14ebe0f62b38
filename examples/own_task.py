"""A benchmark of your own, with its metric, a group and a submission file.

hopscope eval examples/data/questions.csv --images DIR --task examples/own_task.py:Lenient --out runs/lenient
"""

import hopscope


def has_shared_word(example, prediction, trace=None):
    return not set(example.answer.lower().split()).isdisjoint(prediction.answer.lower().split())


class Lenient(hopscope.Task):
    metric = staticmethod(has_shared_word)
    groups = ("first_word",)

    def sample(self, record):
        return super().sample(record | {"first_word": record["question"].split()[0]})

    def submission(self, answers):
        return {sample.id: answer for sample, answer in answers}
