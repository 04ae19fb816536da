"""TPC-H and TPC-DS at scale 1, with Spark's defaults, give the built-in shuffle's results."""

import pytest

from harness import tpc
from harness.cluster import running_cluster
from harness.queries import answer
from harness.spark import humpyard_settings, running_driver

SAMPLE = {"tpch/q11", "tpch/q13", "tpcds/q1", "tpcds/q71"}


@pytest.fixture(scope="module")
def sides(version, tmp_path_factory):
    folder = tmp_path_factory.mktemp("queries")
    with (
        running_cluster(folder, masters=1, workers=3) as cluster,
        running_driver(version, folder / "built-in", "4g") as built_in,
        running_driver(version, folder / "humpyard", "4g") as humpyard,
    ):
        built_in.start({"spark.master": "local[2]"})
        humpyard.start({"spark.master": "local[2]"} | humpyard_settings(cluster.addresses))
        yield built_in, humpyard, cluster
        assert humpyard.shuffle_files() == []


@pytest.mark.parametrize(
    ("benchmark", "query"),
    [
        pytest.param(b, q, marks=[] if f"{b}/{q}" in SAMPLE else pytest.mark.queries)
        for b, queries in tpc.QUERIES.items()
        for q in queries
    ],
)
def test_query(sides, benchmark, query):
    built_in, humpyard, cluster = sides
    text = tpc.query_text(benchmark, query)
    if (benchmark, query) == ("tpcds", "q84"):
        # Spark would broadcast every table, and shuffle nothing.
        text = text.replace("SELECT", "SELECT /*+ MERGE(store_returns) */")
    arguments = benchmark, tpc.data(benchmark, 1), text
    before = cluster.total("fetched_bytes_total")
    expected = built_in.run(answer, *arguments)
    assert humpyard.run(answer, *arguments) == expected
    assert cluster.total("fetched_bytes_total") > before
