"""Spark at the memory limits, with each setting, and with a cluster that it cannot use."""

import time
from pathlib import Path

import jobs
import pytest

from harness import tpch
from harness.cluster import free_addresses, running_cluster, wait_until
from harness.paths import SPARK_VERSIONS
from harness.spark import SparkError, humpyard_settings, running_driver

LOCAL = {"spark.master": "local[2]", "spark.sql.autoBroadcastJoinThreshold": "-1"}
WORKER_MEMORY = 32 << 20


@pytest.fixture(scope="module", params=SPARK_VERSIONS)
def version(request):
    return request.param


@pytest.fixture(scope="module")
def spark(version, tmp_path_factory):
    with running_driver(version, tmp_path_factory.mktemp("spark")) as driver:
        yield driver


@pytest.fixture
def cluster(spark, tmp_path):
    options = ["--memory", str(WORKER_MEMORY)]
    with running_cluster(tmp_path, masters=1, workers=3, worker_options=options) as cluster:
        yield cluster
        spark.start(LOCAL)


def through(cluster, settings=None):
    return LOCAL | humpyard_settings(cluster.addresses) | (settings or {})


def peak_resident_bytes(server):
    lines = Path(f"/proc/{server.process.pid}/status").read_text().splitlines()
    return next(int(line.split()[1]) << 10 for line in lines if line.startswith("VmHWM"))


def test_shuffle_of_ten_times_the_workers_memory(spark, cluster):
    rows = 8_000_000
    spark.start(LOCAL)
    expected = spark.run(jobs.incompressible, rows)
    spark.start(through(cluster))
    idle = [peak_resident_bytes(worker) for worker in cluster.workers]
    assert spark.run(jobs.incompressible, rows) == expected
    assert cluster.total("pushed_bytes_total") > 10 * WORKER_MEMORY * len(cluster.workers)
    grown = [
        peak_resident_bytes(w) - before for w, before in zip(cluster.workers, idle, strict=True)
    ]
    print(idle, grown)
    assert max(grown) < 2 * WORKER_MEMORY


def test_join_at_the_smallest_client_memory(spark, cluster):
    data, few = tpch.data(1), {"spark.sql.shuffle.partitions": "4"}
    spark.start(LOCAL | few)
    expected = spark.run(jobs.join, data)
    with pytest.raises(SparkError, match="with 2 tasks at once it must be from 32.0 MiB"):
        spark.start(through(cluster, {"spark.humpyard.memory": "31m"}))
    spark.start(through(cluster, few | {"spark.humpyard.memory": "32m"}))
    assert spark.run(jobs.join, data) == expected
    assert cluster.total("pushed_bytes_total") > 5 * (32 << 20)


def test_codec_copies_and_serializer_settings(spark, cluster):
    data = tpch.data(0.1)
    results, sizes = set(), []
    for settings in [
        {"spark.shuffle.compress": "false"},
        {"spark.humpyard.codec": "lz4"},
        {"spark.humpyard.codec": " ZSTD "},
    ]:
        spark.start(through(cluster, settings))
        before = cluster.total("pushed_bytes_total")
        results.add(spark.run(jobs.window, data))
        sizes.append(cluster.total("pushed_bytes_total") - before)
    assert len(results) == 1 and sizes == sorted(set(sizes), reverse=True)

    expected = spark.run(jobs.jvm_rdd, data, "partition")
    kryo = {"spark.serializer": "org.apache.spark.serializer.KryoSerializer"}
    spark.start(through(cluster, kryo | {"spark.humpyard.copies": "1"}))
    replicated = cluster.total("replicated_bytes_total")
    assert spark.run(jobs.jvm_rdd, data, "partition-one-reused-object") == expected
    assert cluster.total("replicated_bytes_total") == replicated


def test_spark_recomputes_a_shuffle_that_is_lost_or_removed(spark, cluster):
    spark.start(through(cluster, {"spark.sql.adaptive.enabled": "false"}))
    spark.run(jobs.forget_kept_shuffle)
    assert spark.run(jobs.count_kept_shuffle) == 100_000
    for worker in cluster.workers:
        worker.stop()
        for file in worker.folder.rglob("*.slot"):
            file.unlink()
        worker.start()
    cluster.wait_until_ready()
    assert spark.run(jobs.count_kept_shuffle) == 100_000
    assert cluster.total("pushed_bytes_total") > 0

    spark.run(jobs.remove_kept_shuffle)
    wait_until(lambda: cluster.total("copies") == 0, "the workers have deleted it")
    assert spark.run(jobs.count_kept_shuffle) == 100_000
    assert [shuffle["generation"] for shuffle in cluster.json("shuffles")] == [2]


@pytest.mark.parametrize("version", SPARK_VERSIONS[-1:], indirect=True)
def test_row_checksum_follows_the_rows_and_not_their_order(spark, cluster):
    spark.start(through(cluster, {"spark.sql.adaptive.enabled": "false"}))
    forward, backward, other = spark.run(jobs.map_checksums, ["id", "999 - id", "id + 1"])
    assert forward == backward != other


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
        ("spark.io.encryption.enabled", "true", "would be stored unencrypted"),
    ],
)
def test_wrong_setting_is_named(spark, name, value, expected):
    assert expected in refusal(
        spark, LOCAL | humpyard_settings(free_addresses(1)[0]) | {name: value}
    )
