"""Executors come and go, and shuffles stay. A fallback to Spark's own shuffle keeps executors."""

import os
import signal
import time
from pathlib import Path

import pytest
from scenes import (
    LOCAL,
    NO_CLEANUP,
    STATIC_PLANS,
    Script,
    delete_files,
    executors,
    in_background,
    keep,
    kept_digest,
    through,
    winners,
)

from harness.cluster import free_addresses, running_cluster, wait_until
from harness.history import tasks
from harness.spark import SparkError, humpyard_settings

MAPS = 4
SETTINGS = STATIC_PLANS | NO_CLEANUP
DYNAMIC = SETTINGS | {
    "spark.master": "local-cluster[1,2,1024]",
    "spark.dynamicAllocation.enabled": "true",
    "spark.dynamicAllocation.executorIdleTimeout": "1s",
    "spark.dynamicAllocation.initialExecutors": "1",
}
FALLBACK = {"spark.humpyard.fallback": "true"}


def keep_shuffle(spark, maps, reducers):
    rows = spark.range(0, 100_000, 1, MAPS).where(maps.task_id(spark, 0) >= 0)
    keep(spark, rows.repartition(5, "id").where(reducers.task_id(spark, 0) >= 0))


@pytest.fixture
def scripts(tmp_path):
    return Script(tmp_path, "maps"), Script(tmp_path, "reducers")


@pytest.fixture
def expected(spark, scripts):
    spark.start(LOCAL | SETTINGS)
    spark.run(keep_shuffle, *scripts)
    digest = spark.run(kept_digest)
    spark.run(tasks)
    return digest


def kill_executors(driver):
    """Those of this driver, which are in its process group."""
    killed = 0
    for process in Path("/proc").glob("[0-9]*"):
        try:
            ours = os.getpgid(int(process.name)) == driver.pid
            if ours and b"CoarseGrainedExecutorBackend" in (process / "cmdline").read_bytes():
                os.kill(int(process.name), signal.SIGKILL)
                killed += 1
        except (FileNotFoundError, ProcessLookupError):
            continue
    assert killed > 0


def test_idle_executors_go_and_their_maps_do_not_run_again(spark, backend, scripts, expected):
    spark.start(through(backend, DYNAMIC))
    spark.run(keep_shuffle, *scripts)
    assert spark.run(kept_digest) == expected
    first, chosen = spark.run(tasks), spark.run(winners, 0)
    wait_until(lambda: spark.run(executors) == 0, "the idle executors have gone")

    assert spark.run(kept_digest) == expected
    second = spark.run(tasks)
    assert {t.executor for t in first}.isdisjoint(t.executor for t in second)
    assert spark.run(winners, 0) == chosen
    # Spark gives this level to tasks with no preference, which never wait.
    assert {task.locality for task in first + second} == {"PROCESS_LOCAL"}


@pytest.mark.smoke
def test_killed_executors_cost_only_their_running_tasks(spark, cluster, scripts, expected):
    maps, reducers = scripts
    maps.order("3-0-0", "hold")
    reducers.order("0-0-0", "hold")
    spark.start(through(cluster, SETTINGS | {"spark.master": "local-cluster[1,1,1024]"}))
    spark.run(keep_shuffle, maps, reducers)
    job = in_background(spark, kept_digest)
    for script, attempt in [(maps, "3-0-0"), (reducers, "0-0-0")]:
        script.wait_for(attempt)
        kill_executors(spark)
    assert job.result() == expected
    ended = spark.run(tasks)
    failures = [(t.stage, t.partition, t.outcome) for t in ended if t.outcome != "Success"]
    assert failures == [(0, 3, "ExecutorLostFailure"), (1, 0, "ExecutorLostFailure")]
    assert sorted(t.partition for t in ended if t.stage == 0 and t.written) == list(range(MAPS))

    # An executor's report of a real loss has to cross to the driver's JVM.
    reducers.release("0-0-0")
    maps.release("3-0-0")
    chosen = spark.run(winners, 0)
    delete_files(cluster, {0}, cluster.workers)
    assert spark.run(kept_digest) == expected
    assert set(spark.run(winners, 0)).isdisjoint(chosen)


def environment(spark):
    spark._jsc.sc().listenerBus().waitUntilEmpty()
    settings = spark._jsc.sc().statusStore().environmentInfo().sparkProperties()
    return {settings.apply(n)._1(): settings.apply(n)._2() for n in range(settings.size())}


def is_reliable(spark):
    return spark._jsc.sc().shuffleDriverComponents().supportsReliableStorage()


def test_fallback_is_visible_and_keeps_executors_that_hold_files(spark, scripts, expected):
    (nowhere,) = free_addresses(1)
    untracked = {"spark.dynamicAllocation.shuffleTracking.enabled": "false"}
    spark.start(LOCAL | humpyard_settings(nowhere) | DYNAMIC | FALLBACK | untracked)
    cause = spark.run(environment)["spark.shuffle.humpyardFallbackCause"]
    assert f"cannot reach a master ({nowhere}" in cause
    assert f"uses Spark's own shuffle, as spark.humpyard.fallback allows. {cause}" in spark.log()
    assert not spark.run(is_reliable)

    spark.run(keep_shuffle, *scripts)
    assert spark.run(kept_digest) == expected
    chosen = spark.run(winners, 0)
    time.sleep(3)
    assert spark.run(executors) == 1 and spark.shuffle_files()
    assert spark.run(kept_digest) == expected and spark.run(winners, 0) == chosen


def test_fallback_is_only_for_an_unusable_cluster(spark, tmp_path):
    with running_cluster(tmp_path, masters=1, workers=1) as cluster:
        spark.start(through(cluster, FALLBACK))
        settings = spark.run(environment)
        assert "too few workers" in settings["spark.shuffle.humpyardFallbackCause"]
        with pytest.raises(SparkError, match="copies must be 1 or 2"):
            spark.start(through(cluster, FALLBACK | {"spark.humpyard.copies": "3"}))

        spark.start(through(cluster, FALLBACK | {"spark.humpyard.copies": "1"}))
        settings = spark.run(environment)
        assert spark.run(is_reliable) and "spark.shuffle.humpyardFallbackCause" not in settings
        plugin = "spark.shuffle.sort.io.plugin.class"
        spark.start(LOCAL | {plugin: settings[plugin]})
        assert not spark.run(is_reliable)
