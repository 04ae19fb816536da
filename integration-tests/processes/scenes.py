"""How tests set Spark up, steer its tasks and learn what it did."""

import signal
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

from pyspark.sql import DataFrame
from pyspark.sql import functions as f
from pyspark.sql.types import LongType

from harness.cluster import wait_until
from harness.history import LISTENER, tasks
from harness.queries import digest
from harness.s3 import S3
from harness.spark import humpyard_settings, serverless_settings

LOCAL = {
    "spark.master": "local[2]",
    "spark.sql.autoBroadcastJoinThreshold": "-1",
} | LISTENER
STATIC_PLANS = {"spark.sql.adaptive.enabled": "false"}
NO_CLEANUP = {"spark.cleaner.referenceTracking": "false"}
KRYO = {"spark.serializer": "org.apache.spark.serializer.KryoSerializer"}
# The defaults from Spark 4.2 on.
CHECKSUMS = {
    "spark.sql.shuffle.orderIndependentChecksum.enabled": "true",
    "spark.sql.shuffle.orderIndependentChecksum.enableFullRetryOnMismatch": "true",
}
ONE_COPY = {"spark.humpyard.copies": "1"}
# How often the proxy in front of a bucket breaks a request in each way.
STORE_FAULTS = {"throttle": 0.08, "stall": 0.03, "cut": 0.08, "truncate": 0.08, "short": 0.08}


def through(backend, settings=None):
    """`backend` is a cluster, or for serverless mode an S3 server."""
    if isinstance(backend, S3):
        ours = serverless_settings(f"s3a://{backend.bucket}/spark") | backend.spark_settings()
    else:
        ours = humpyard_settings(backend.addresses)
    return LOCAL | ours | (settings or {})


def built_in_then_humpyard(spark, cluster, settings, scene):
    """Plays `scene()` with each shuffle, and returns what both must return."""
    spark.start(LOCAL | settings)
    spark.run(tasks)
    expected = scene()
    spark.run(tasks)
    spark.start(through(cluster, settings))
    assert scene() == expected
    assert spark.shuffle_files() == []
    return expected


def same_result(spark, cluster, settings, job, *arguments):
    return built_in_then_humpyard(spark, cluster, settings, lambda: spark.run(job, *arguments))


def in_background(spark, job, *arguments):
    thread = ThreadPoolExecutor(1)
    result = thread.submit(spark.run, job, *arguments)
    thread.shutdown(wait=False)
    return result


@contextmanager
def frozen(servers):
    for server in servers:
        server.freeze()
    try:
        yield
    finally:
        for server in servers:
            server.thaw()


def delete_files(cluster, shuffles, workers):
    """Takes committed shuffles' files from under running workers, unknown to the master."""

    def committed():
        rows = cluster.json("shuffles")
        return [r for r in rows if r["shuffle"] in shuffles and r["state"] == "committed"]

    wait_until(lambda: len(committed()) == len(shuffles), "the shuffles are committed")
    patterns = [f"{row['generation']}-*.slot" for row in committed()]
    files = [file for w in workers for pattern in patterns for file in w.folder.rglob(pattern)]
    assert len(files) >= len(shuffles)
    # Otherwise they would serve the shuffles from memory.
    for worker in workers:
        worker.end(signal.SIGTERM)
        worker.start()
    cluster.wait_until_ready()
    for file in files:
        file.unlink()


class Script:
    """Orders for the attempts of one stage. An attempt is "PARTITION-STAGEATTEMPT-ATTEMPT"."""

    def __init__(self, parent, name):
        self.folder = parent / f"{name}-{len(list(parent.iterdir()))}"
        self.folder.mkdir()

    def order(self, attempt, order):
        (self.folder / attempt).write_text(order)
        return self

    def reached(self, attempt):
        return (self.folder / f"{attempt}.reached").exists()

    def wait_for(self, attempt):
        wait_until(lambda: self.reached(attempt), f"attempt {attempt} has its order")

    def release(self, attempt):
        self.wait_for(attempt)
        (self.folder / attempt).unlink()

    def task_id(self, spark, row):
        """A column of each task's id. A task takes its order at its row number `row`."""
        spark.udf.registerJavaFunction("script", "io.humpyard.spark.Script", LongType())
        now = f.monotonically_increasing_id() % 2**33 == row
        return f.call_udf("script", f.lit(str(self.folder)), now)


# The rest runs in the driver.

KEPT = {}


def inside(spark):
    return spark._jvm.io.humpyard.spark.Inside


def executors(spark):
    return spark._jsc.sc().getExecutorIds().size()


def keep(spark, frame):
    """Holds on to a frame's shuffles, so that each `kept_digest` reads the same ones."""
    rows = spark._jsparkSession.createDataFrame(frame._jdf.toDF().rdd(), frame._jdf.schema())
    KEPT["frame"] = DataFrame(rows, spark)


def kept_digest(spark):
    return digest(KEPT["frame"])


def winners(spark, shuffle):
    """By map, the task whose output the driver holds, or None."""
    return [None if map is None else map.mapId() for map in inside(spark).mapStatuses(shuffle)]
