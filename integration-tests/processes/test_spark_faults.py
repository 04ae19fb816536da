"""With two copies, no fault of a server fails a Spark task or runs a stage again."""

import signal
import time
from concurrent.futures import ThreadPoolExecutor
from itertools import chain, takewhile

import pytest
from pyspark.sql import functions as f
from scenes import LOCAL, NO_CLEANUP, STATIC_PLANS, Script, in_background, through

from harness.cluster import running_cluster, wait_until
from harness.history import record
from harness.paths import SPARK_VERSIONS
from harness.queries import digest
from harness.spark import running_driver

SETTINGS = STATIC_PLANS | NO_CLEANUP | {"spark.humpyard.memory": "32m"}
LEASE_SECONDS = 5


def scripted(spark, maps, readers):
    """A map has pushed rows, and a reader has read some, when it takes its order."""
    rows = spark.range(0, 1_200_000, 1, 4).where(maps.task_id(spark, 200_000) >= 0)
    padded = rows.select("id", *(f.xxhash64("id", f.lit(n)).alias(f"c{n}") for n in range(12)))
    return digest(padded.repartition(3, "id").where(readers.task_id(spark, 1000) >= 0))


@pytest.fixture(scope="module")
def spark(tmp_path_factory):
    """Recovery is all in the native client, so one version of Spark is enough."""
    with running_driver(SPARK_VERSIONS[-1], tmp_path_factory.mktemp("spark")) as driver:
        yield driver


@pytest.fixture(scope="module")
def expected(spark, tmp_path_factory):
    script = Script(tmp_path_factory.mktemp("scripts"), "none")
    spark.start(LOCAL | SETTINGS)
    return spark.run(record, scripted, script, script)


@pytest.fixture
def cluster(spark, expected, tmp_path):
    with running_cluster(
        tmp_path, masters=3, workers=3, master_options=["--lease", f"{LEASE_SECONDS}s"]
    ) as cluster:
        spark.start(through(cluster, SETTINGS))
        yield cluster
        spark.start({"spark.master": "local"})


@pytest.mark.parametrize("fault", ["end", "freeze"])
@pytest.mark.parametrize("stage", ["push", "read"])
def test_worker_dies_or_hangs(spark, cluster, expected, tmp_path, stage, fault):
    maps, readers = Script(tmp_path, "maps"), Script(tmp_path, "readers")
    # With both cores held, the stage's other tasks have yet to start.
    held = (maps if stage == "push" else readers).order("0-0-0", "hold").order("1-0-0", "hold")
    job = in_background(spark, record, scripted, maps, readers)
    held.wait_for("0-0-0")
    held.wait_for("1-0-0")
    # The readers are also the maps of the digest's own shuffle, which comes later in the list.
    slot = cluster.json("slots")[0]
    getattr(cluster.at(slot["primary"]), fault)()
    held.release("0-0-0")
    held.release("1-0-0")
    job.result().check_against(expected)
    assert cluster.at(slot["peer"]).metric("humpyard_worker_fetched_bytes_total") > 0
    if stage == "push":
        successor = [s for s in cluster.json("slots") if s["shuffle"] == slot["shuffle"]][-1]
        assert slot["primary"] not in (successor["primary"], successor["peer"])


def test_pushes_and_leases_outlive_every_master_and_a_commit_its_worker(
    spark, cluster, expected, tmp_path
):
    maps, readers = Script(tmp_path, "maps"), Script(tmp_path, "readers")
    maps.order("0-0-0", "hold").order("1-0-0", "hold").order("3-0-0", "hold")
    job = in_background(spark, record, scripted, maps, readers)
    maps.wait_for("0-0-0")
    maps.wait_for("1-0-0")
    (slot,) = cluster.json("slots")
    for master in cluster.masters:
        master.end()
    pushed = cluster.total("pushed_bytes_total")
    maps.release("0-0-0")
    maps.release("1-0-0")
    maps.wait_for("3-0-0")
    assert cluster.total("pushed_bytes_total") > pushed

    # The commit then finds the peer frozen, which dies before it has answered.
    maps.release("3-0-0")
    peer = cluster.at(slot["peer"])
    wait_until(lambda: cluster.total("pushed_bytes_total") > 1_200_000 * 96, "all is pushed")
    peer.freeze()
    time.sleep(LEASE_SECONDS)
    for master in cluster.masters:
        master.start()
    job.result().check_against(expected)
    assert cluster.json("slots")[0]["state"] == "sealed"
    peer.end()
    peer.start()
    wait_until(lambda: cluster.json("slots")[0]["state"] == "committed", "it is copied again")
    assert cluster.total("restored_bytes_total") > 0


def test_rolling_restart_of_every_server_under_load(spark, cluster, expected, tmp_path):
    def has_met_an_open_slot():
        return any(slot["epoch"] > 0 for slot in cluster.json("slots"))

    def restart_each():
        # A restart can fall between two map stages, so workers get further turns until one does not.
        further = takewhile(lambda _: not has_met_an_open_slot(), cluster.workers * 5)
        for server in chain(cluster.servers, further):
            pushed = cluster.total("pushed_bytes_total")
            wait_until(lambda p=pushed: cluster.total("pushed_bytes_total") > p, "a map pushes")
            server.end(signal.SIGTERM)
            server.start()
            cluster.wait_until_ready()

    script = Script(tmp_path, "none")
    with ThreadPoolExecutor(1) as thread:
        restarts = thread.submit(restart_each)
        while not restarts.done():
            spark.run(record, scripted, script, script).check_against(expected)
    restarts.result()
    assert has_met_an_open_slot()


def test_application_keeps_to_workers_with_its_tag(spark, expected, tmp_path):
    script = Script(tmp_path, "none")
    (tmp_path / "own").mkdir()
    with running_cluster(tmp_path / "own", masters=1, workers=4) as cluster:
        labels = ["--tags", "ssd, batch", "--zone"]
        for worker, zone in zip(cluster.workers, ["east", "east", "west"], strict=False):
            worker.end(signal.SIGTERM)
            worker.command += [*labels, zone]
            worker.start()
        cluster.wait_until_ready()
        with pytest.raises(Exception, match='Start one with --tags "gpu"'):
            spark.start(through(cluster, {"spark.humpyard.tag": "gpu"}))
        spark.start(through(cluster, SETTINGS | {"spark.humpyard.tag": "batch"}))
        for _ in range(2):
            spark.run(record, scripted, script, script).check_against(expected)
        workers = {row["address"]: row for row in cluster.json("workers")}
        for slot in cluster.json("slots"):
            holders = [workers[slot[role]] for role in ("primary", "peer")]
            assert {holder["zone"] for holder in holders} == {"east", "west"}
            assert all(holder["tags"] == ["batch", "ssd"] for holder in holders)
        spark.start({"spark.master": "local"})
