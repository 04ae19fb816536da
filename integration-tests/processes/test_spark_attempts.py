"""A reader sees exactly the attempts that Spark chose."""

import os
import subprocess
import time

import pytest
from pyspark import BarrierTaskContext
from pyspark.sql import functions as f
from scenes import (
    CHECKSUMS,
    NO_CLEANUP,
    STATIC_PLANS,
    Script,
    built_in_then_humpyard,
    executors,
    in_background,
    inside,
    same_result,
    winners,
)

from harness.cluster import wait_until
from harness.history import tasks
from harness.proxy import running_proxy
from harness.s3 import S3
from harness.spark import CLASSES

MAPS, ROWS_PER_MAP = 3, 200_000
SETTINGS = STATIC_PLANS | NO_CLEANUP
# A map fills its arena twice, so an attempt that stops at its last row has pushed most of its rows.
SMALL_ARENA = {"spark.humpyard.memory": "32m"}


def tagged(spark, source, script):
    """Rows that name the task which wrote them. Each task takes its order at its last row."""
    padding = [f.xxhash64("id", f.lit(n)).alias(f"c{n}") for n in range(20)]
    task = script.task_id(spark, ROWS_PER_MAP - 1).alias("task")
    return source.select("id", *padding, task).repartition(4, "id")


def read_tags(frame):
    """By reducer, the digest of its rows without their tags, and the tags that it saw."""
    rows = frame.select(f.spark_partition_id().alias("reducer"), "*")
    hashed = f.xxhash64(*(name for name in frame.columns if name != "task")) % 2**32
    summary = rows.groupBy("reducer").agg(f.count("*"), f.sum(hashed), f.collect_set("task"))
    summary = sorted(summary.collect())
    return [tuple(row[:3]) for row in summary], [set(row[3]) for row in summary]


def one_stage(spark, script):
    digests, tags = read_tags(tagged(spark, spark.range(0, MAPS * ROWS_PER_MAP, 1, MAPS), script))
    assert tags == [set(winners(spark, 0))] * 4
    return digests


def assert_a_loser_pushed(cluster, ended):
    won = sum(task.written for task in ended if task.outcome == "Success")
    assert cluster.total("pushed_bytes_total") > won * 1.1


def test_task_retry(spark, cluster, tmp_path):
    ended = []

    def scene():
        result = spark.run(one_stage, Script(tmp_path, "maps").order("1-0-0", "fail"))
        ended[:] = spark.run(tasks)
        assert [task.partition for task in ended if task.outcome == "ExceptionFailure"] == [1]
        return result

    settings = SETTINGS | SMALL_ARENA | {"spark.master": "local[2,2]"}
    built_in_then_humpyard(spark, cluster, settings, scene)
    assert_a_loser_pushed(cluster, ended)


def start_executor(spark, host):
    """It ends when the context does."""
    driver = ":".join(spark.conf.get(f"spark.driver.{part}") for part in ("host", "port"))
    command = [f"{os.environ['SPARK_HOME']}/bin/spark-class"]
    command += ["org.apache.spark.executor.CoarseGrainedExecutorBackend"]
    command += ["--driver-url", f"spark://CoarseGrainedScheduler@{driver}", "--hostname", host]
    command += ["--executor-id", "99", "--cores", "1", "--app-id", spark.sparkContext.applicationId]
    variables = {"SPARK_DIST_CLASSPATH": CLASSES, "SPARK_EXECUTOR_MEMORY": "1g"}
    launcher = spark._jvm.org.apache.spark.launcher
    variables["JDK_JAVA_OPTIONS"] = launcher.JavaModuleOptions.defaultModuleOptions()
    subprocess.Popen(command, env=os.environ | variables)
    wait_until(lambda: executors(spark) == 2, "there are two executors")


def test_speculation(spark, backend, tmp_path):
    ended = []

    def scene():
        # Spark runs a speculative attempt only on another host.
        spark.run(start_executor, "127.0.0.2")
        script = Script(tmp_path, "maps").order("1-0-0", "hold")
        result = spark.run(one_stage, script)
        ended[:] = spark.run(tasks)
        attempts = [task for task in ended if task.stage == 0 and task.partition == 1]
        assert [task.speculative for task in attempts if task.outcome == "Success"] == [True]
        assert script.reached("1-0-0")
        return result

    settings = {
        "spark.master": "local-cluster[1,1,1024]",
        "spark.speculation": "true",
        "spark.speculation.quantile": "0.9",
        "spark.speculation.multiplier": "1.5",
        "spark.speculation.efficiency.enabled": "false",
        "spark.humpyard.memory": "48m" if isinstance(backend, S3) else "16m",
        "spark.executor.cores": "1",
    }
    if not isinstance(backend, S3):
        built_in_then_humpyard(spark, backend, SETTINGS | settings, scene)
        return assert_a_loser_pushed(backend, ended)
    with running_proxy(backend.endpoint, delay_seconds=0) as proxy:
        settings |= backend.spark_settings(proxy.endpoint)
        built_in_then_humpyard(spark, backend, SETTINGS | settings, scene)
        assert proxy.requests["COMPLETE"] == MAPS < proxy.requests["CREATE"] - 1
        spark.start({"spark.master": "local"})


def two_stages(spark, maps, reducers):
    """Shuffle 0 hands each of the scripted maps the same number of rows."""
    source = spark.range(0, MAPS * ROWS_PER_MAP, 1, 1).repartition(MAPS)
    shuffled = tagged(spark, source, maps)
    return read_tags(shuffled.where(reducers.task_id(spark, 0) >= 0))


def test_straggler_of_a_retried_stage_finishes_while_reducers_read(spark, cluster, tmp_path):
    def scene():
        maps = Script(tmp_path, "maps").order("0-0-0", "hold")
        maps.order("1-0-0", "hold-and-fail-fetch 0")
        reducers = Script(tmp_path, "reducers").order("0-0-0", "hold").order("1-0-0", "hold")
        job = in_background(spark, two_stages, maps, reducers)
        maps.wait_for("0-0-0")
        maps.release("1-0-0")
        # The straggler has one core and reducer 0 the other, so reducer 1 starts after its end.
        reducers.wait_for("0-0-0")
        maps.release("0-0-0")
        reducers.wait_for("1-0-0")
        time.sleep(1)
        reducers.release("0-0-0")
        reducers.release("1-0-0")
        digests, tags = job.result()

        ended = spark.run(tasks)
        retried, straggler = [
            t for t in ended if (t.stage, t.partition, t.outcome) == (1, 0, "Success")
        ]
        assert (retried.stage_attempt, straggler.stage_attempt) == (1, 0)
        chosen = set(spark.run(winners, 1))
        assert straggler.id in chosen and tags[3] == chosen
        assert tags[0] == chosen - {straggler.id} | {retried.id}
        return digests

    # The tags differ between attempts, which a checksum would take for an indeterminate stage.
    unchecked = dict.fromkeys(CHECKSUMS, "false")
    built_in_then_humpyard(spark, cluster, SETTINGS | SMALL_ARENA | unchecked, scene)
    assert any(slot["epoch"] > 0 for slot in cluster.json("slots") if slot["shuffle"] == 1)


def barrier_stage(spark, marker):
    def fail_once(numbers):
        context = BarrierTaskContext.get()
        first_try = not marker.exists()
        context.barrier()
        if first_try and context.partitionId() == 1:
            time.sleep(2)
            marker.touch()
            raise RuntimeError("the first attempt of the stage fails")
        return ((number % 7, (number, first_try)) for number in numbers)

    rows = spark.sparkContext.range(0, 10_000, 1, 2).barrier().mapPartitions(fail_once)
    result = sorted(rows.partitionBy(3).values().collect())
    marker.unlink()
    maps = [(t.stage_attempt, t.partition) for t in tasks(spark) if t.is_map and t.written]
    return result, sorted(maps)


def test_barrier_stage_runs_again_whole(spark, cluster, tmp_path):
    rows, maps = same_result(spark, cluster, {}, barrier_stage, tmp_path / "failed")
    assert maps == [(0, 0), (1, 0), (1, 1)]
    assert rows == [(number, False) for number in range(10_000)]


def map_checksums(spark, expressions):
    """For each expression, the checksum that Spark holds for a one-map shuffle of its values."""
    checksums = []
    for expression in expressions:
        values = spark.range(0, 1000, 1, 1).selectExpr(f"{expression} as value")
        execution = values.repartition(3, "value")._jdf.queryExecution()
        execution.toRdd().count()
        shuffle = execution.executedPlan().shuffleDependency().shuffleId()
        checksums.append(inside(spark).mapStatuses(shuffle)[0].checksumValue())
    return [checksums.index(checksum) for checksum in checksums]


@pytest.mark.smoke
@pytest.mark.checksums
def test_row_checksum_follows_the_rows_and_not_their_order(spark, cluster):
    expressions = ["id", "999 - id", "id + 1"]
    assert same_result(spark, cluster, STATIC_PLANS | CHECKSUMS, map_checksums, expressions) == [
        0,
        0,
        2,
    ]
