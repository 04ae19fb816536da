"""The benchmark's jobs. Each repartitions its input by a key and discards the result."""

import gc
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pyspark.sql import DataFrame, SparkSession

from harness import queries


@dataclass(frozen=True)
class Job:
    name: str
    partitions: int
    rows: int = 0
    maps: int = 0

    @property
    def reads_lineitem(self) -> bool:
        return self.rows == 0


JOBS = [
    Job("numbers-16x200", 200, rows=30_000_000, maps=16),
    Job("numbers-16x2000", 2000, rows=30_000_000, maps=16),
    Job("numbers-1000x1000", 1000, rows=30_000_000, maps=1000),
    Job("lineitem-200", 200),
    Job("lineitem-2000", 2000),
    Job("tiny-8x200", 200, rows=10_000, maps=8),
]


def shuffled(spark: SparkSession, job: Job, data: Path) -> DataFrame:
    if job.reads_lineitem:
        return queries.table(spark, data, "lineitem").repartition(job.partitions, "l_orderkey")
    numbers = spark.range(0, job.rows, 1, job.maps).selectExpr(
        "id",
        "pmod(hash(id), 1000000) as customer",
        "id * 7919 % 200003 as product",
        "cast(id % 50 as int) as quantity",
        "pmod(hash(id, 1), 1000000) / 100 as price",
        "1700000000000 + id * 37 as time",
    )
    return numbers.repartition(job.partitions, "id")


def seconds(spark: SparkSession, job: Job, data: Path) -> float:
    writer = shuffled(spark, job, data).write.format("noop").mode("overwrite")
    started = time.perf_counter()
    writer.save()
    return time.perf_counter() - started


def digest(spark: SparkSession, job: Job, data: Path) -> tuple[int, ...]:
    return queries.digest(shuffled(spark, job, data))


def collect_garbage(spark: SparkSession) -> None:
    """Spark removes a shuffle when its dependency is collected."""
    gc.collect()
    jvm: Any = spark._jvm
    jvm.System.gc()
