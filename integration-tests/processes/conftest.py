"""One driver JVM for each Spark version, in which tests start context after context."""

import pytest

from harness.cluster import running_cluster
from harness.paths import SPARK_VERSIONS
from harness.s3 import running_s3
from harness.spark import running_driver

pytest.register_assert_rewrite("scenes")


@pytest.fixture(scope="session", params=SPARK_VERSIONS)
def version(request):
    return request.param


@pytest.fixture(scope="session")
def spark(version, tmp_path_factory):
    with running_driver(version, tmp_path_factory.mktemp("spark"), "4g") as driver:
        yield driver


@pytest.fixture
def cluster(request, spark, tmp_path):
    """One master and three workers. The mark `cluster` gives them options."""
    mark = request.node.get_closest_marker("cluster")
    with running_cluster(tmp_path, masters=1, workers=3, **mark.kwargs if mark else {}) as cluster:
        yield cluster
        spark.start({"spark.master": "local"})


@pytest.fixture
def s3(spark, tmp_path):
    """A bucket, which the application must leave empty."""
    with running_s3(tmp_path) as s3:
        yield s3
        spark.start({"spark.master": "local"})
        assert s3.objects("spark/") == {}


@pytest.fixture(params=["cluster", "s3"])
def backend(request, spark):
    """Runs a test through a cluster, and in serverless mode."""
    return request.getfixturevalue(request.param)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    def exists(item):
        """Spark has row checksums from 4.1 on, so there is no such case for earlier versions."""
        needs_checksums = item.get_closest_marker("checksums")
        return not (needs_checksums and item.callspec.params["version"].startswith(("3.", "4.0.")))

    items[:] = filter(exists, items)
    # An older Spark has its smoke tests in `make test`, and the others in `make test-long`.
    for item in items:
        version = item.callspec.params.get("version") if hasattr(item, "callspec") else None
        has_a_target = any(map(item.get_closest_marker, ["smoke", "queries", "suites"]))
        if version in SPARK_VERSIONS[:-1] and not has_a_target:
            item.add_marker(pytest.mark.long)
