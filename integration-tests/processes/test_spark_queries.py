"""TPC-H and TPC-DS at scale 1, with Spark's defaults, give the built-in shuffle's results."""

import re
from collections import Counter
from zipfile import ZipFile

import pytest

from harness import tpc
from harness.cluster import running_cluster
from harness.paths import QUERY_TEXTS
from harness.spark import humpyard_settings, running_driver

SAMPLE = {"tpch/q11", "tpch/q13", "tpcds/q1", "tpcds/q71"}
IN_TWO_PARTS = {14, 23, 24, 39}
QUERIES = {
    "tpch": [f"q{n}" for n in range(1, 23)],
    "tpcds": [
        f"q{n}{part}" for n in range(1, 100) for part in ("ab" if n in IN_TWO_PARTS else [""])
    ],
}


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


def answer(spark, benchmark, data, text):
    """The rows in any order. Sums of doubles depend on the order of their terms, so are rounded."""
    if not spark.catalog.databaseExists(benchmark):
        spark.sql(f"create database {benchmark}")
        for file in data.glob("*.parquet"):
            spark.catalog.createTable(f"{benchmark}.{file.stem}", str(file), "parquet")
    spark.catalog.setCurrentDatabase(benchmark)
    return Counter(
        tuple(f"{value:.9g}" if isinstance(value, float) else value for value in row)
        for row in spark.sql(text).collect()
    )


@pytest.mark.parametrize(
    ("benchmark", "query"),
    [
        pytest.param(b, q, marks=[] if f"{b}/{q}" in SAMPLE else pytest.mark.queries)
        for b, queries in QUERIES.items()
        for q in queries
    ],
)
def test_query(sides, benchmark, query):
    built_in, humpyard, cluster = sides
    with ZipFile(QUERY_TEXTS) as jar:
        text = jar.read(f"{benchmark}/{query}.sql").decode()
    # Spark's text of query 30 has another name for this column than the generator has.
    text = re.sub(r"c_last_review_date\b", "c_last_review_date_sk", text)
    if (benchmark, query) == ("tpcds", "q84"):
        # Spark would broadcast every table, and shuffle nothing.
        text = text.replace("SELECT", "SELECT /*+ MERGE(store_returns) */")
    arguments = benchmark, tpc.data(benchmark, 1), text
    before = cluster.total("fetched_bytes_total")
    expected = built_in.run(answer, *arguments)
    assert humpyard.run(answer, *arguments) == expected
    assert cluster.total("fetched_bytes_total") > before
