"""Spark through a real S3 server: with no cluster, and with one whose disks are too small."""

import pytest
from scenes import (
    KEPT,
    LOCAL,
    NO_CLEANUP,
    STATIC_PLANS,
    STORE_FAULTS,
    keep,
    kept_digest,
    through,
    winners,
)

from harness import tpc
from harness.cluster import running_overflow, small_disk, wait_until
from harness.history import record, tasks
from harness.proxy import running_proxy
from harness.queries import answer
from harness.spark import SparkError, humpyard_settings, running_driver, serverless_settings

DISK_MIB = 16
MAPS = 4


def test_query_80_outgrows_the_disks_and_succeeds_through_the_bucket(version, s3, tmp_path):
    url = f"s3://{s3.bucket}/q80"
    query = answer, "tpcds", tpc.data("tpcds", 1), tpc.query_text("tpcds", "q80")
    small = small_disk(tmp_path / "spark" / "local", DISK_MIB)
    with running_driver(version, tmp_path / "spark", "4g", launcher=small) as spark:
        spark.start(LOCAL)
        with pytest.raises(SparkError, match="No space left on device"):
            spark.run(record, *query)

        spark.start(LOCAL | NO_CLEANUP | serverless_settings(url) | s3.spark_settings())
        runs = [spark.run(record, *query)]
        assert sum(s3.objects("q80/").values()) > 3 * DISK_MIB << 20

        with running_overflow(tmp_path, url, s3.variables(), DISK_MIB) as cluster:
            spark.start(LOCAL | NO_CLEANUP | humpyard_settings(cluster.addresses))
            runs.append(spark.run(record, *query))
            assert cluster.total("pushed_bytes_total") > 3 * DISK_MIB << 20
            spark.start({"spark.master": "local"})

    with running_driver(version, tmp_path / "roomy", "4g") as spark:
        spark.start(LOCAL)
        expected = spark.run(*query)
    assert len(expected) == 100
    for run in runs:
        assert run.result == expected and run.failed_tasks == []


def keep_shuffle(spark):
    keep(spark, spark.range(0, 400_000, 1, MAPS).repartition(5, "id"))


@pytest.fixture
def expected(spark):
    spark.start(LOCAL | STATIC_PLANS)
    spark.run(keep_shuffle)
    digest = spark.run(kept_digest)
    spark.run(tasks)
    return digest


def run_maps(spark):
    """Runs the kept shuffle's maps, and reads none of their output."""
    rdd = KEPT["frame"]._jdf.queryExecution().toRdd()
    while "Shuffle" not in (dependency := rdd.dependencies().head()).getClass().getSimpleName():
        rdd = dependency.rdd()
    job = spark._jsc.sc().submitMapStage(dependency)
    wait_until(job.isCompleted, "the maps have run")


def test_missing_object_reruns_its_map_alone(spark, s3, expected):
    spark.start(through(s3, STATIC_PLANS | NO_CLEANUP))
    spark.run(keep_shuffle)
    spark.run(run_maps)
    chosen = spark.run(winners, 0)
    (key,) = [key for key in s3.objects("spark/") if key.endswith("-2.slot")]
    s3.delete(key)
    assert spark.run(kept_digest) == expected
    kept = [old == new for old, new in zip(chosen, spark.run(winners, 0), strict=True)]
    assert kept == [True, True, False, True]


def test_faults_fail_no_task(spark, s3, expected):
    with running_proxy(s3.endpoint) as proxy:
        impatient = {"spark.hadoop.fs.s3a.connection.request.timeout": "2s"}
        spark.start(through(s3, STATIC_PLANS | s3.spark_settings(proxy.endpoint) | impatient))
        proxy.faults = STORE_FAULTS
        while proxy.fired.keys() != STORE_FAULTS.keys():
            spark.run(keep_shuffle)
            run = spark.run(record, kept_digest)
            assert run.result == expected and run.failed_tasks == []
        proxy.faults = {}
        spark.start({"spark.master": "local"})


def test_hadoops_keys_choose_encryption_and_wrong_ones_stop_the_start(spark, s3):
    kms = {"algorithm": "SSE-KMS", "key": s3.kms_key_id}
    encrypted = {f"spark.hadoop.fs.s3a.encryption.{name}": value for name, value in kms.items()}
    spark.start(through(s3, NO_CLEANUP | encrypted))
    spark.run(keep_shuffle)
    spark.run(kept_digest)
    names = {s3.headers(key)["x-amz-server-side-encryption-aws-kms-key-id"] for key in s3.objects()}
    assert len(names) == 1 and names.pop().endswith(s3.kms_key_id)

    with pytest.raises(SparkError, match="the credentials are not accepted") as refusal:
        spark.start(through(s3, {"spark.hadoop.fs.s3a.secret.key": "wrong-secret"}))
    assert "wrong-secret" not in str(refusal.value) + spark.log()
    assert s3.secret_key not in spark.log()
