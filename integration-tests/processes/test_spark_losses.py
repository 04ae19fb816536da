"""Lost data makes Spark run the lost maps again, all at once, and nothing else."""

import random
import time
from functools import reduce

import pytest
from pyspark import TaskContext
from pyspark.sql import functions as f
from scenes import (
    CHECKSUMS,
    KEPT,
    LOCAL,
    NO_CLEANUP,
    ONE_COPY,
    STATIC_PLANS,
    Script,
    built_in_then_humpyard,
    delete_files,
    in_background,
    keep,
    kept_digest,
    through,
    winners,
)

from harness.cluster import wait_until
from harness.history import tasks
from harness.queries import digest
from harness.spark import SparkError

MAPS = 12
SETTINGS = STATIC_PLANS | NO_CLEANUP


def keep_union(spark, shuffles):
    """Each map has one key, and so is in one slot. Returns the partition of each map's key."""
    maps = spark.range(0, MAPS * 1000, 1, MAPS).selectExpr("hash(id)", "id div 1000 as key")
    parts = [maps.withColumn("n", f.lit(n)).repartition(MAPS, "key", "n") for n in range(shuffles)]
    keep(spark, reduce(lambda a, b: a.union(b), parts))
    keys = spark.range(MAPS).selectExpr(*(f"pmod(hash(id, {n}), {MAPS})" for n in range(shuffles)))
    return list(zip(*keys.collect(), strict=True))


class Union:
    """Several shuffles under one stage, which have been run once with each shuffle manager."""

    def __init__(self, spark, cluster, shuffles, settings=None):
        self.spark, self.cluster = spark, cluster
        spark.start(LOCAL | SETTINGS)
        spark.run(keep_union, shuffles)
        self.expected = spark.run(kept_digest)
        spark.start(through(cluster, SETTINGS | ONE_COPY | (settings or {})))
        self.partitions = spark.run(keep_union, shuffles)
        assert spark.run(kept_digest) == self.expected
        self.before = self.winners()
        spark.run(tasks)

    def winners(self):
        return {
            (shuffle, map): task
            for shuffle in range(len(self.partitions))
            for map, task in enumerate(self.spark.run(winners, shuffle))
        }

    def maps_on(self, worker):
        slots = [slot for slot in self.cluster.json("slots") if slot["primary"] == worker.address]
        held = {
            (shuffle, map)
            for shuffle, map in self.before
            for slot in slots
            if slot["shuffle"] == shuffle
            and slot["range"]["start"] <= self.partitions[shuffle][map] < slot["range"]["end"]
        }
        assert 0 < len(held) < len(self.before)
        return held

    def check_recovery(self, lost):
        """Returns how many stage attempts failed."""
        assert self.spark.run(kept_digest) == self.expected
        assert {key for key, task in self.winners().items() if task != self.before[key]} == lost
        ended = self.spark.run(tasks)
        assert sum(task.is_map and not task.read and task.written > 1000 for task in ended) == len(
            lost
        )
        return len({(t.stage, t.stage_attempt) for t in ended if t.outcome == "FetchFailed"})


def test_one_failure_finds_the_lost_maps_of_more_shuffles_than_spark_has_attempts(spark, cluster):
    union = Union(spark, cluster, shuffles=6)
    victim = cluster.workers[0]
    lost = union.maps_on(victim)
    assert len({shuffle for shuffle, _ in lost}) > 4
    delete_files(cluster, {shuffle for shuffle, _ in lost}, [victim])
    assert union.check_recovery(lost) == 1


def test_maps_on_a_silent_worker_run_again_once_a_reader_gives_up(spark, cluster):
    union = Union(spark, cluster, shuffles=2, settings={"spark.humpyard.timeout": "2s"})
    victim = cluster.workers[0]
    lost = union.maps_on(victim)
    victim.stop()
    assert union.check_recovery(lost) == 1


@pytest.mark.cluster(master_options=["--worker-grace", "6s"])
def test_driver_hears_of_a_declared_loss_with_no_reader(spark, cluster):
    union = Union(spark, cluster, shuffles=2)
    victim = cluster.workers[0]
    lost = union.maps_on(victim)
    victim.stop()
    states = lambda: {worker["state"] for worker in cluster.json("workers")}
    wait_until(lambda: "unavailable" in states(), "the worker is unavailable")
    time.sleep(1.5)
    assert union.winners() == union.before and "lost" not in states()

    wait_until(lambda: sum(t is None for t in union.winners().values()) == len(lost), "it hears")
    assert union.check_recovery(lost) == 0


def holder_of_last_slot(cluster):
    address = cluster.json("slots")[-1]["primary"]
    return next(worker for worker in cluster.workers if worker.address == address)


def large_maps(spark, script):
    """Each map has pushed most of its rows when it takes its order."""
    rows = spark.range(0, 400_000, 1, 2).where(script.task_id(spark, 199_999) >= 0)
    padded = rows.select("id", *(f.xxhash64("id", f.lit(n)).alias(f"c{n}") for n in range(12)))
    return digest(padded.repartition(2, "id"))


@pytest.mark.cluster(master_options=["--worker-grace", "4s"])
def test_map_that_finishes_after_its_slot_is_lost_runs_again_with_no_reader(
    spark, cluster, tmp_path
):
    script = Script(tmp_path, "maps")
    spark.start(LOCAL | SETTINGS)
    expected = spark.run(large_maps, script)
    script.order("0-0-0", "hold").order("1-0-0", "hold")
    spark.start(through(cluster, SETTINGS | ONE_COPY | {"spark.humpyard.memory": "32m"}))
    spark.run(tasks)
    job = in_background(spark, large_maps, script)
    script.wait_for("0-0-0")
    script.wait_for("1-0-0")
    holder_of_last_slot(cluster).stop()
    wait_until(lambda: cluster.json("slots")[0]["state"] == "lost", "the slot is lost")
    time.sleep(2)
    warnings = spark.log().count("The output of 1 maps is lost")
    script.release("0-0-0")
    wait_until(lambda: spark.log().count("The output of 1 maps is lost") > warnings, "it hears")
    script.release("1-0-0")
    assert job.result() == expected
    runs = [
        (t.stage_attempt, t.outcome) for t in spark.run(tasks) if (t.stage, t.partition) == (0, 0)
    ]
    assert runs == [(0, "Success"), (1, "Success")]


def barrier_shuffle(spark, keep_it):
    """Map `n` writes only to partition `n`."""
    if keep_it:
        maps = spark.sparkContext.range(0, 8000, 1, 8).barrier()
        pairs = maps.mapPartitions(lambda numbers: ((n // 1000, n) for n in numbers))
        KEPT["rdd"] = pairs.partitionBy(8, int)
    return sorted(KEPT["rdd"].values().collect()) == list(range(8000))


@pytest.mark.cluster(master_options=["--worker-grace", "4s"])
def test_barrier_stage_that_loses_some_maps_runs_again_whole(spark, cluster):
    spark.start(through(cluster, SETTINGS | ONE_COPY | {"spark.master": "local[8]"}))
    assert spark.run(barrier_shuffle, True)
    assert len({slot["primary"] for slot in cluster.json("slots")}) == 2
    holder_of_last_slot(cluster).stop()
    wait_until(lambda: None in spark.run(winners, 0), "the driver hears")
    spark.run(tasks)
    assert spark.run(barrier_shuffle, False)
    assert sum(task.is_map for task in spark.run(tasks)) == 8


def indeterminate_rdd(spark, script, last_stage_reads):
    """A rerun of a map of shuffle 1 deals its rows out differently. Its readers are scripted."""

    def in_random_order(pairs):
        pairs = list(pairs)
        random.SystemRandom().shuffle(pairs)
        return pairs

    def wait_for_release(pairs):
        task, pairs = TaskContext.get(), list(pairs)
        order = script / f"{task.partitionId()}-0-0"
        if order.exists():
            order.with_suffix(".reached").touch()
        while order.exists():
            time.sleep(0.02)
        return pairs

    source = spark.sparkContext.range(0, 10_000, 1, 2).map(lambda n: (n, n)).partitionBy(2)
    rows = source.mapPartitions(in_random_order).repartition(3).mapPartitions(wait_for_release)
    # Spark numbers shuffles when it first looks at them.
    source.toDebugString()
    rows.toDebugString()
    rows = rows if last_stage_reads else rows.partitionBy(2)
    return sorted(rows.keys().collect()) == list(range(10_000))


def indeterminate_sql(spark, script, last_stage_reads):
    """The same, where only the row checksum shows that the rerun differs."""
    source = spark.range(0, 10_000, 1, 2).repartition(2, "id")
    keyed = source.withColumn("key", f.expr("reflect('java.lang.Math', 'random')"))
    rows = keyed.repartition(3, "key").where(script.task_id(spark, 0) >= 0).select("id")
    if last_stage_reads:
        return sorted(row.id for row in rows.collect()) == list(range(10_000))
    return digest(rows, by_partition=False) == digest(spark.range(10_000), by_partition=False)


@pytest.mark.parametrize("last_stage_reads", [False, True], ids=["rolls-back", "aborts"])
@pytest.mark.parametrize(
    "job", [indeterminate_rdd, pytest.param(indeterminate_sql, marks=pytest.mark.checksums)]
)
def test_indeterminate_stage(spark, cluster, tmp_path, job, last_stage_reads):
    def scene():
        script = Script(tmp_path, "readers").order("1-0-0", "hold")
        steering = script.folder if job is indeterminate_rdd else script
        result = in_background(spark, job, steering, last_stage_reads)
        script.wait_for("1-0-0")
        if local_files := [file for file in spark.shuffle_files() if "shuffle_1_" in file.name]:
            for file in local_files:
                file.unlink()
        else:
            delete_files(cluster, {1}, cluster.workers)
        script.release("1-0-0")
        try:
            outcome = result.result()
        except SparkError as error:
            outcome = "aborted" if "indeterminate output" in str(error) else error
        ended = spark.run(tasks)
        assert any(task.outcome == "FetchFailed" for task in ended), outcome
        return outcome, sum((t.stage, t.partition, t.outcome) == (2, 0, "Success") for t in ended)

    settings = SETTINGS | CHECKSUMS | {"spark.master": "local[1]"}
    outcome, runs_of_first_reader = built_in_then_humpyard(spark, cluster, settings, scene)
    assert (outcome, runs_of_first_reader) == (("aborted", 1) if last_stage_reads else (True, 2))
