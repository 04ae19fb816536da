"""Spark jobs give the built-in shuffle's results, in 2 executor JVMs, through a cluster or a bucket."""

from contextlib import ExitStack, contextmanager

import jobs
import pytest

from harness import tpc
from harness.cluster import running_cluster, running_overflow, wait_until
from harness.proxy import running_proxy
from harness.s3 import running_s3
from harness.spark import humpyard_settings, running_driver, serverless_settings

pytestmark = pytest.mark.smoke
SETTINGS = {
    "spark.sql.autoBroadcastJoinThreshold": "-1",
    "spark.sql.files.maxPartitionBytes": "4m",
    "spark.sql.shuffle.partitions": "23",
    # Nothing is cleaned up, so any shuffle file that was written is still there to be found.
    "spark.cleaner.referenceTracking": "false",
}
EXECUTORS = {"spark.master": "local-cluster[2,1,1024]", "spark.task.maxFailures": "1"}
CASES = {job.__name__: (job,) for job in jobs.SQL_AND_PYTHON}
CASES |= {f"jvm_rdd_{name}": (jobs.jvm_rdd, name) for name in jobs.JVM_RDD}


@pytest.fixture(scope="module")
def data():
    return tpc.data("tpch", 0.1)


@pytest.fixture(scope="module")
def built_in(version, data, tmp_path_factory):
    """A driver, and the built-in shuffle's results."""
    with running_driver(version, tmp_path_factory.mktemp("spark")) as spark:
        spark.start(SETTINGS | {"spark.master": "local[2]"})
        expected = {name: spark.run(job, data, *rest) for name, (job, *rest) in CASES.items()}
        expected["metrics"] = spark.run(jobs.exchange_metrics, data)
        assert spark.shuffle_files(), "the search for shuffle files finds none of Spark's own"
        yield spark, expected


@contextmanager
def executors_with(spark, settings):
    spark.start(SETTINGS | EXECUTORS | settings)
    yield
    tasks = spark.run(jobs.tasks_by_executor)
    assert tasks.pop("driver") == 0 and len(tasks) == 2 and all(tasks.values())
    spark.start({"spark.master": "local"})


def counters(cluster):
    names = ["pushed", "replicated", "fetched"]
    return [cluster.total(f"{name}_bytes_total") for name in names]


def growth(cluster, before):
    return [now - then for now, then in zip(counters(cluster), before, strict=True)]


def check(name, built_in, data):
    (spark, expected), (job, *rest) = built_in, CASES[name]
    assert spark.run(job, data, *rest) == expected[name]
    assert spark.shuffle_files() == []


class TestCluster:
    @pytest.fixture(scope="class")
    @staticmethod
    def cluster(built_in, tmp_path_factory):
        with running_cluster(tmp_path_factory.mktemp("cluster"), masters=3, workers=3) as cluster:
            with executors_with(built_in[0], humpyard_settings(cluster.addresses)):
                yield cluster
            wait_until(lambda: cluster.total("copies") == 0, "the application's data is deleted")

    @pytest.mark.parametrize("name", CASES)
    def test_result_equals_the_built_in_shuffles(self, name, built_in, cluster, data):
        before = counters(cluster)
        check(name, built_in, data)
        assert min(growth(cluster, before)) > 0

    def test_metrics_are_true(self, built_in, cluster, data):
        spark, expected = built_in[0], built_in[1]["metrics"]
        before = counters(cluster)
        metrics = spark.run(jobs.exchange_metrics, data)
        sizes = {name: value for name, value in metrics.items() if "Bytes" in name}
        assert all(metrics[name] == expected[name] > 0 for name in metrics.keys() - sizes)
        # Spark's counts of bytes written and read are the workers' own.
        assert len(sizes) == 4 and set(sizes.values()) == set(growth(cluster, before))
        assert metrics["shuffleBytesWritten"] < 0.7 * expected["shuffleBytesWritten"]


@pytest.mark.parametrize("mode", ["serverless", "overflow"])
def test_results_through_a_bucket(mode, built_in, data, tmp_path):
    """The cluster that overflows also has TLS, tokens and encryption."""
    with running_s3(tmp_path) as s3, ExitStack() as stack:
        proxy = stack.enter_context(running_proxy(s3.endpoint, delay_seconds=0))
        url = f"s3://{s3.bucket}"
        settings = serverless_settings(url) | s3.spark_settings(proxy.endpoint)
        if mode == "overflow":
            overflow = running_overflow(
                tmp_path, url, s3.variables(proxy.endpoint), 8, secured=True
            )
            settings = humpyard_settings(stack.enter_context(overflow).addresses, secured=True)
        with executors_with(built_in[0], settings):
            for name in CASES:
                check(name, built_in, data)
        assert proxy.read_bytes > 20 << 20
        wait_until(lambda: not any(".slot" in key for key in s3.objects()), "it is empty", 150)
