"""What Spark did for a job, as the `History` listener in the plugin's test classes saw it."""

import json
import time
from collections.abc import Callable
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any

from pyspark.sql import SparkSession

LISTENER = {"spark.extraListeners": "io.humpyard.spark.History"}


def tasks(spark: SparkSession) -> list[SimpleNamespace]:
    """The tasks that have ended since the last call."""
    jvm: Any = spark._jvm
    spark._jsc.sc().listenerBus().waitUntilEmpty()
    return [SimpleNamespace(**task) for task in json.loads(jvm.io.humpyard.spark.History.take())]


@dataclass(frozen=True)
class Record:
    """One run of a job."""

    result: object
    seconds: float
    tasks: list[SimpleNamespace]

    @property
    def failed_tasks(self) -> list[SimpleNamespace]:
        return [task for task in self.tasks if task.outcome != "Success"]

    @property
    def stage_runs(self) -> int:
        """Adaptive execution reruns a stage under a new id, so attempts alone would miss it."""
        return len({(task.stage, task.stage_attempt) for task in self.tasks})

    def check_against(self, expected: "Record") -> None:
        """Raises unless this run gave the same result, with no failed task and no rerun."""
        if self.result != expected.result:
            raise RuntimeError(f"the result is {self.result}, and should be {expected.result}")
        if self.failed_tasks:
            raise RuntimeError(f"tasks failed: {self.failed_tasks}")
        if self.stage_runs != expected.stage_runs:
            raise RuntimeError(f"{self.stage_runs} stages ran, and {expected.stage_runs} should")


def record(spark: SparkSession, job: Callable[..., object], *arguments: object) -> Record:
    tasks(spark)
    started = time.perf_counter()
    result = job(spark, *arguments)
    return Record(result, time.perf_counter() - started, tasks(spark))
