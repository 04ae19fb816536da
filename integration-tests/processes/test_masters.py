"""A cluster of three masters keeps its state through crashes, and shows it to operators."""

import shutil
import signal

import jobs
import pytest

from harness.cluster import running_cluster, wait_until
from harness.paths import SPARK_VERSIONS
from harness.spark import humpyard_settings, running_driver

LABEL = "nightly \x1b[31mreport"


@pytest.fixture(scope="module")
def running(tmp_path_factory):
    """A cluster, and an application with one committed shuffle."""
    folder = tmp_path_factory.mktemp("masters")
    with (
        running_cluster(folder, masters=3, workers=2) as cluster,
        running_driver(SPARK_VERSIONS[0], folder / "spark") as spark,
    ):
        settings = {
            "spark.master": "local[2]",
            "spark.app.name": LABEL,
            "spark.cleaner.referenceTracking": "false",
            "spark.sql.adaptive.enabled": "false",
        }
        spark.start(settings | humpyard_settings(cluster.addresses))
        spark.run(jobs.count_kept_shuffle)
        until_committed(cluster)
        yield cluster, spark


def until_committed(cluster):
    wait_until(
        lambda: {slot["state"] for slot in cluster.json("slots")} == {"committed"},
        "all is committed",
    )


def test_admin_commands_agree_in_tables_and_json(running):
    cluster, _ = running
    workers = {worker.address for worker in cluster.workers}
    (app,), shuffle, slot = (
        cluster.json("apps"),
        cluster.json("shuffles")[0],
        cluster.json("slots")[0],
    )
    assert (app["label"], app["copies"]) == (LABEL, 2)
    assert (shuffle["maps"], shuffle["partitions"], shuffle["state"]) == (4, 5, "committed")
    assert (slot["range"], slot["epoch"]) == ({"start": 0, "end": 5}, 0)
    assert {slot["primary"], slot["peer"]} == workers
    assert app["bytes"] == shuffle["bytes"] == slot["bytes"] == cluster.total("pushed_bytes_total")

    header, row = (line.split() for line in cluster.show("slots").splitlines())
    assert header == [
        "APP",
        "SHUFFLE",
        "SLOT",
        "RANGE",
        "EPOCH",
        "STATE",
        "PRIMARY",
        "PEER",
        "BYTES",
    ]
    assert row[:8] == [
        app["app"],
        "0",
        "0",
        "0..5",
        "0",
        "committed",
        slot["primary"],
        slot["peer"],
    ]
    assert "nightly \\u{1b}[31mreport" in cluster.show("apps")
    assert all(
        worker in cluster.show(command) for worker in workers for command in ["status", "workers"]
    )
    assert "committed" in cluster.show("shuffles")
    assert sum(master.metric("humpyard_master_is_leader") for master in cluster.masters) == 1
    assert cluster.leader().metric('humpyard_master_slots{state="committed"}') == 1


@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGTERM])
def test_application_finds_the_next_leader(running, how):
    cluster, spark = running
    expected = spark.run(jobs.incompressible, 1000)
    old = cluster.leader()
    old.stop(how)
    assert spark.run(jobs.incompressible, 1000) == expected
    assert cluster.leader() is not old
    old.start()
    cluster.wait_until_ready()


def test_committed_shuffle_survives_kill_9_of_every_server(running):
    cluster, spark = running
    until_committed(cluster)
    slots, servers = cluster.json("slots"), cluster.masters + cluster.workers
    for server in servers:
        server.stop()
    for server in servers:
        server.start()
    cluster.wait_until_ready()
    assert spark.run(jobs.count_kept_shuffle) == 100_000
    assert cluster.total("fetched_bytes_total") > 0 == cluster.total("pushed_bytes_total")
    assert cluster.json("slots") == slots


def test_wiped_master_rejoins_and_votes(running):
    cluster, _ = running
    until_committed(cluster)
    slots, old = cluster.json("slots"), cluster.leader()
    wiped = next(master for master in cluster.masters if master is not old)
    wiped.stop()
    shutil.rmtree(wiped.folder)
    wiped.start()
    wait_until(
        lambda: any("has rejoined" in m.log.read_text() for m in cluster.masters), "it has rejoined"
    )
    # With the leader gone, a majority needs the newcomer's vote.
    old.stop()
    assert cluster.leader() is not old
    assert cluster.json("slots") == slots
    assert cluster.json("status")["masters"] == sorted(master.address for master in cluster.masters)
    old.start()
