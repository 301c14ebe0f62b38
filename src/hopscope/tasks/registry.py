"""The registry of built-in tasks: look one up by name, detect one from a table, or list them all."""

from typing import TypedDict

from hopscope.data.tables import Table
from hopscope.tasks.benchmarks.aokvqa import AokvqaTask
from hopscope.tasks.benchmarks.chartqa import ChartqaTask
from hopscope.tasks.benchmarks.docvqa import DocvqaTask
from hopscope.tasks.benchmarks.gqa import GqaTask
from hopscope.tasks.benchmarks.mathvista import MathvistaTask
from hopscope.tasks.benchmarks.mme import MmeTask
from hopscope.tasks.benchmarks.mmmu import MmmuTask
from hopscope.tasks.benchmarks.mmmu_pro import MmmuProTask
from hopscope.tasks.benchmarks.mmstar import MmstarTask
from hopscope.tasks.benchmarks.okvqa import OkvqaTask
from hopscope.tasks.benchmarks.pope import PopeTask
from hopscope.tasks.benchmarks.realworldqa import RealworldqaTask
from hopscope.tasks.benchmarks.refcoco import RefcocoTask
from hopscope.tasks.benchmarks.scienceqa import ScienceqaTask
from hopscope.tasks.benchmarks.textvqa import TextvqaTask
from hopscope.tasks.benchmarks.vizwiz import VizwizTask
from hopscope.tasks.benchmarks.vlmevalkit import VlmevalkitTask
from hopscope.tasks.benchmarks.vqav2 import Vqav2Task
from hopscope.tasks.task import Task

# In detection order: a task precedes those whose layout is more general.
_TASK_CLASSES = (
    MmmuTask,
    MmmuProTask,
    ScienceqaTask,
    MathvistaTask,
    DocvqaTask,
    ChartqaTask,
    MmeTask,
    RealworldqaTask,
    RefcocoTask,
    GqaTask,
    AokvqaTask,
    VizwizTask,
    OkvqaTask,
    Vqav2Task,
    TextvqaTask,
    PopeTask,
    VlmevalkitTask,
    MmstarTask,
    Task,
)
TASKS: dict[str, type[Task]] = {task.name: task for task in _TASK_CLASSES}


class TaskInfo(TypedDict):
    """One row of `hopscope tasks`. A value is None if the task declares none."""

    name: str
    description: str
    metric: str
    groups: list[str]
    max_tokens: int | None
    submission: str | None
    hub_dataset: str | None


def detect_task(table: Table) -> type[Task]:
    """Return the first task that recognizes the layout of `table`, or the generic `Task`."""
    return next((task for task in TASKS.values() if task.recognizes(table)), Task)


def list_tasks() -> list[TaskInfo]:
    """Return the declarations of the built-in tasks, sorted by name."""
    return [
        TaskInfo(
            name=name,
            description=task.description,
            metric=task.metric or "normalized",
            groups=list(task.groups),
            max_tokens=task.max_tokens,
            submission=task.submission_file,
            hub_dataset=task.hub_dataset,
        )
        for name, task in sorted(TASKS.items())
    ]
