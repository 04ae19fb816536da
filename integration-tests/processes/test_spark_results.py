"""Spark jobs give the built-in shuffle's results, through 3 masters, 3 workers and 2 executor JVMs."""

import jobs
import pytest

from harness import tpc
from harness.cluster import running_cluster, wait_until
from harness.spark import humpyard_settings, running_driver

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
def cluster(tmp_path_factory):
    with running_cluster(tmp_path_factory.mktemp("cluster"), masters=3, workers=3) as cluster:
        yield cluster


@pytest.fixture(scope="module")
def sides(version, cluster, data, tmp_path_factory):
    """The built-in shuffle's results, and then a driver that uses Humpyard."""
    with running_driver(version, tmp_path_factory.mktemp("spark")) as spark:
        spark.start(SETTINGS | {"spark.master": "local[2]"})
        expected = {name: spark.run(job, data, *rest) for name, (job, *rest) in CASES.items()}
        expected["metrics"] = spark.run(jobs.exchange_metrics, data)
        assert spark.shuffle_files(), "the search for shuffle files finds none of Spark's own"

        spark.start(SETTINGS | EXECUTORS | humpyard_settings(cluster.addresses))
        yield expected, spark
        tasks = spark.run(jobs.tasks_by_executor)
        assert tasks.pop("driver") == 0 and len(tasks) == 2 and all(tasks.values())
    wait_until(lambda: cluster.total("copies") == 0, "the stopped application's data is deleted")


def counters(cluster):
    names = ["pushed", "replicated", "fetched"]
    return [cluster.total(f"{name}_bytes_total") for name in names]


def growth(cluster, before):
    return [now - then for now, then in zip(counters(cluster), before, strict=True)]


@pytest.mark.parametrize("name", CASES)
def test_result_equals_the_built_in_shuffles(name, sides, cluster, data):
    expected, spark = sides
    job, *rest = CASES[name]
    before = counters(cluster)
    assert spark.run(job, data, *rest) == expected[name]
    pushed, replicated, fetched = growth(cluster, before)
    assert min(pushed, replicated, fetched) > 0
    assert spark.shuffle_files() == []


def test_metrics_are_true(sides, cluster, data):
    expected, spark = sides
    before = counters(cluster)
    metrics = spark.run(jobs.exchange_metrics, data)
    sizes = {name: value for name, value in metrics.items() if "Bytes" in name}
    assert all(metrics[name] == expected["metrics"][name] > 0 for name in metrics.keys() - sizes)
    # Spark's counts of bytes written and read are the workers' own.
    assert len(sizes) == 4 and set(sizes.values()) == set(growth(cluster, before))
    assert metrics["shuffleBytesWritten"] < 0.7 * expected["metrics"]["shuffleBytesWritten"]
