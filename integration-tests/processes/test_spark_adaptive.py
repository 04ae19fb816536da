"""Each of adaptive execution's four reads fetches what it needs and nothing else."""

import pytest
from pyspark.sql import functions as f
from scenes import NO_CLEANUP, built_in_then_humpyard

from harness.cluster import wait_until
from harness.history import tasks
from harness.queries import digest_frame, partition_specs
from harness.s3 import S3

BROADCASTS = {"spark.sql.autoBroadcastJoinThreshold": "10m"}
# Sizes are scaled down to the data. No feature is switched on or off.
SMALL_PARTITIONS = {"spark.sql.adaptive.advisoryPartitionSizeInBytes": "256k"}
SMALL_SKEW = {"spark.sql.adaptive.skewJoin.skewedPartitionThresholdInBytes": "512k"}


def join(spark, maps, key):
    """Spark expects the right side to be too large to broadcast, and finds that it is small."""
    left = spark.range(0, 400_000, 1, maps).selectExpr(f"{key} as key", "xxhash64(id) as value")
    right = spark.range(0, 2_000_000, 1, 2).where("id % 100 = 0").select(f.col("id").alias("key"))
    result = digest_frame(left.join(right, "key", "left"), by_partition=False)
    (row,) = result.collect()
    return tuple(row), partition_specs(result._jdf.queryExecution().executedPlan())


@pytest.mark.smoke
@pytest.mark.parametrize(
    ("spec", "settings", "maps", "key"),
    [
        ("CoalescedPartitionSpec", {}, 8, "id"),
        ("PartialReducerPartitionSpec", SMALL_PARTITIONS | SMALL_SKEW, 8, "if(id % 2 = 0, 0, id)"),
        ("PartialMapperPartitionSpec", SMALL_PARTITIONS | BROADCASTS, 3, "id"),
        ("CoalescedMapperPartitionSpec", BROADCASTS, 24, "id"),
    ],
    ids=["coalesced", "skew", "local", "coalesced-mapper"],
)
def test_read(spark, backend, spec, settings, maps, key):
    def scene():
        result, specs = spark.run(join, maps, key)
        assert spec in specs
        return result

    built_in_then_humpyard(spark, backend, settings | NO_CLEANUP, scene)
    if isinstance(backend, S3):
        assert sum(backend.objects().values()) > sum(task.read for task in spark.run(tasks)) > 0
    else:
        check_counters(spark, backend)


def check_counters(spark, cluster):
    # Spark counts only the blocks that its tasks wanted.
    assert cluster.total("fetched_bytes_total") == sum(task.read for task in spark.run(tasks)) > 0
    wait_until(
        lambda: all(slot["state"] == "committed" for slot in cluster.json("slots")),
        "every copy is on disk",
    )
    assert cluster.total("flushed_bytes_total") == 2 * cluster.total("pushed_bytes_total")
