"""Every serializer and every shape of shuffle gives the built-in shuffle's result."""

import jobs
import pytest
from pyspark.sql import functions as f
from scenes import (
    KRYO,
    NO_CLEANUP,
    STATIC_PLANS,
    built_in_then_humpyard,
    inside,
    same_result,
    through,
)

from harness import tpc
from harness.history import tasks
from harness.queries import digest
from harness.spark import SparkError

NO_AUTO_RESET = KRYO | {"spark.kryo.registrator": "io.humpyard.spark.NoAutoReset"}


def serializer(spark):
    chosen = inside(spark).serializer()
    return chosen.getClass().getSimpleName(), chosen.supportsRelocationOfSerializedObjects()


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({}, ("JavaSerializer", False)),
        (KRYO, ("KryoSerializer", True)),
        (NO_AUTO_RESET, ("KryoSerializer", False)),
    ],
    ids=["java", "kryo", "kryo-without-auto-reset"],
)
def test_combining_and_sorting_with_spills(spark, cluster, settings, expected):
    data = tpc.data("tpch", 0.1)

    def scene():
        assert spark.run(serializer) == expected
        spark.run(tasks)
        combined = []
        for name in ["combine-objects", "combine-with-kryo"]:
            combined.append(spark.run(jobs.jvm_rdd, data, name))
            assert any(task.spilled for task in spark.run(tasks) if task.is_map)
        ordered = spark.run(jobs.jvm_rdd, data, "sort")
        assert all(task.spilled for task in spark.run(tasks) if task.read)
        return combined, ordered

    spills = {"spark.shuffle.spill.numElementsForceSpillThreshold": "10000"}
    built_in_then_humpyard(spark, cluster, settings | spills, scene)
    assert cluster.total("fetched_bytes_total") > 0


@pytest.mark.smoke
def test_java_serializer_with_too_many_partitions_for_a_stream_each(spark, cluster):
    same_result(spark, cluster, {}, jobs.jvm_rdd, tpc.data("tpch", 0.1), "many-partitions")
    # With a stream for every few pairs, class descriptions would outweigh the data.
    written = [task.written for task in spark.run(tasks) if task.is_map]
    assert 0 < sum(written) == cluster.total("pushed_bytes_total") < 300_000 * 50


def empty_shapes(spark):
    no_maps = spark.sparkContext.emptyRDD()._jrdd
    assert no_maps.getNumPartitions() == 0
    one_key = spark.range(0, 1000, 1, 3).withColumn("key", f.lit(1)).repartition(50, "key")
    return {
        "no maps": no_maps.repartition(3).count(),
        "no partitions": spark.sparkContext.parallelize([], 2).sortByKey().collect(),
        "no rows": digest(spark.range(0, 9, 1, 3).where("id < 0").repartition(4, "id")),
        "no columns": spark.range(0, 1000, 1, 3).select().repartition(4).rdd.count(),
        "filled partitions": one_key.select(f.spark_partition_id()).distinct().count(),
        "one key": digest(one_key),
    }


def test_empty_shapes(spark, cluster):
    result = same_result(spark, cluster, STATIC_PLANS, empty_shapes)
    assert (result["no maps"], result["no columns"], result["filled partitions"]) == (0, 1000, 1)


def huge_records(spark):
    """The row's text is made of many different hashes, so pieces in the wrong order would show."""
    words = f"transform(sequence(1, {2**13}), n -> repeat(md5(string(n + id)), {2**10}))"
    rows = spark.range(0, 2, 1, 2).selectExpr("id", f"array_join({words}, '') as text")
    # An impure key keeps Spark from moving the shuffle below the text.
    shuffled = rows.repartition(2, f.length("text") + f.rand().cast("int"))
    lengths = shuffled.select("id", f.length("text"), f.xxhash64("text")).collect()
    return sorted(map(tuple, lengths)), spark._jvm.io.humpyard.spark.RddJobs.huge(rows._jdf)


@pytest.mark.long
def test_records_of_256_mib(spark, cluster):
    rows, objects = same_result(spark, cluster, {"spark.shuffle.compress": "false"}, huge_records)
    assert [length for _, length, _ in rows] == [256 << 20] * 2 and objects.startswith("1 ")
    assert cluster.total("pushed_bytes_total") > 3 * (256 << 20)


def product(spark, readers, record_bytes):
    return spark._jvm.io.humpyard.spark.RddJobs.product(spark._jsc, readers, record_bytes)


@pytest.mark.long
def test_finished_readers_of_one_task_hold_no_heap(spark, cluster):
    assert same_result(spark, cluster, {}, product, 1536, 4 << 20) == 6 << 30


def one_partition(spark, rows):
    wide = spark.range(0, rows, 1, 8).selectExpr("id", "repeat(md5(string(id)), 128) as text")
    return digest(wide.repartition(1, "text"))


@pytest.mark.long
def test_partition_over_4_gib(spark, cluster):
    same_result(spark, cluster, {"spark.shuffle.compress": "false"}, one_partition, 1_100_000)
    assert max(slot["bytes"] for slot in cluster.json("slots")) > 4 << 30
    assert cluster.total("fetched_bytes_total") > 4 << 30


def many_partitions(spark, partitions):
    """Each task reads thousands of partitions in turn, as 100,000 tasks would take minutes."""
    shuffled = spark.range(0, 300_000, 1, 4).repartition(partitions, "id")
    return digest(shuffled.coalesce(4))


@pytest.mark.long
def test_100_000_partitions(spark, cluster):
    settings = STATIC_PLANS | NO_CLEANUP
    assert same_result(spark, cluster, settings, many_partitions, 100_000)[0] == 300_000
    assert cluster.json("shuffles")[0]["partitions"] == 100_000


def test_too_many_partitions_are_refused_before_any_task_runs(spark, cluster):
    spark.start(through(cluster))
    spark.run(tasks)
    with pytest.raises(SparkError, match="has 33554433 partitions, and must have 1 to 33554432"):
        spark.run(many_partitions, 2**25 + 1)
    assert spark.run(tasks) == []
