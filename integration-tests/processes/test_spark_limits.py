"""Spark at the memory limits, with each setting, and with a cluster that it cannot use."""

import time

import jobs
import pytest
from scenes import KRYO, LOCAL, ONE_COPY, through

from harness import tpc
from harness.cluster import free_addresses, running_cluster
from harness.spark import SparkError, humpyard_settings

WORKER_MEMORY = 32 << 20
pytestmark = pytest.mark.cluster(worker_options=["--memory", str(WORKER_MEMORY)])


def test_shuffle_of_ten_times_the_workers_memory(spark, cluster):
    rows = 8_000_000
    spark.start(LOCAL)
    expected = spark.run(jobs.incompressible, rows)
    spark.start(through(cluster))
    idle = [worker.peak_resident_bytes() for worker in cluster.workers]
    assert spark.run(jobs.incompressible, rows) == expected
    assert cluster.total("pushed_bytes_total") > 10 * WORKER_MEMORY * len(cluster.workers)
    grown = [
        w.peak_resident_bytes() - before for w, before in zip(cluster.workers, idle, strict=True)
    ]
    assert max(grown) < 2 * WORKER_MEMORY


def test_join_at_the_smallest_client_memory(spark, cluster):
    data, few = tpc.data("tpch", 1), {"spark.sql.shuffle.partitions": "4"}
    spark.start(LOCAL | few)
    expected = spark.run(jobs.join, data)
    with pytest.raises(SparkError, match="with 2 tasks at once it must be from 32.0 MiB"):
        spark.start(through(cluster, {"spark.humpyard.memory": "31m"}))
    spark.start(through(cluster, few | {"spark.humpyard.memory": "32m"}))
    assert spark.run(jobs.join, data) == expected
    assert cluster.total("pushed_bytes_total") > 5 * (32 << 20)


def test_codec_follows_sparks_settings_unless_humpyards_is_set(spark, cluster):
    data, results = tpc.data("tpch", 0.1), set()

    def stored_bytes(settings):
        spark.start(through(cluster, settings))
        before = cluster.total("pushed_bytes_total")
        results.add(spark.run(jobs.window, data))
        return cluster.total("pushed_bytes_total") - before

    ours, sparks = "spark.humpyard.codec", "spark.io.compression.codec"
    uncompressed = {"spark.shuffle.compress": "false"}
    sizes = {name: stored_bytes({ours: name}) for name in ["none", "lz4", "auto", " ZSTD "]}
    assert sizes["none"] > sizes["lz4"] > sizes[" ZSTD "] > sizes["auto"]
    for settings, name in [
        (uncompressed | {sparks: "zstd"}, "none"),
        (uncompressed | {ours: "lz4"}, "lz4"),
        ({sparks: "lz4"}, "lz4"),
        ({sparks: "org.apache.spark.io.ZStdCompressionCodec"}, " ZSTD "),
        ({sparks: "snappy"}, "auto"),
    ]:
        assert stored_bytes(settings) == sizes[name]
    assert "Humpyard lacks the spark.io.compression.codec `snappy`" in spark.log()
    spark.start(LOCAL)
    assert results == {spark.run(jobs.window, data)}


def test_one_copy_of_a_reused_object(spark, cluster):
    data = tpc.data("tpch", 0.1)
    spark.start(LOCAL)
    expected = spark.run(jobs.jvm_rdd, data, "partition")
    spark.start(through(cluster, KRYO | ONE_COPY))
    assert spark.run(jobs.jvm_rdd, data, "partition-one-reused-object") == expected
    assert cluster.total("pushed_bytes_total") > cluster.total("replicated_bytes_total") == 0


def refusal(spark, settings):
    started = time.monotonic()
    with pytest.raises(SparkError) as error:
        spark.start(settings)
    # The two-minute retry timeout must not apply. This is a bound, not a measurement.
    assert time.monotonic() - started < 45
    (message,) = {
        line.split("Humpyard: ")[1]
        for line in str(error.value).splitlines()
        if "Humpyard: " in line
    }
    return message


def test_unreachable_master_stops_the_application_at_start(spark):
    (nowhere,) = free_addresses(1)
    message = refusal(spark, LOCAL | humpyard_settings(nowhere))
    assert f"cannot reach a master ({nowhere}: Connection refused" in message
    assert "Check the addresses" in message


def test_too_few_workers_stop_the_application_at_start(spark, tmp_path):
    with running_cluster(tmp_path, masters=1, workers=1) as cluster:
        message = refusal(spark, through(cluster))
    assert "2 wanted and 1 alive. Start another worker" in message


@pytest.mark.parametrize(
    ("name", "value", "expected"),
    [
        ("spark.humpyard.master", "a:1", "did you mean `spark.humpyard.masters`?"),
        ("spark.humpyard.masters", "", "spark.humpyard.masters is not set"),
        ("spark.humpyard.masters", "localhost", "`localhost` is not an address; write HOST:PORT"),
        ("spark.humpyard.codec", "gzip", "is `gzip`, and must be auto, lz4, zstd or none"),
        ("spark.humpyard.memory", "lots", "is `lots`, and must be a size such as 256m"),
        ("spark.humpyard.fallback", "yes", "is `yes`, and must be true or false"),
        ("spark.humpyard.credentials", "absent.toml", 'credentials in "absent.toml": No such file'),
    ],
)
def test_wrong_setting_is_named(spark, name, value, expected):
    assert expected in refusal(
        spark, LOCAL | humpyard_settings(free_addresses(1)[0]) | {name: value}
    )
