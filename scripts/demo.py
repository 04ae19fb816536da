"""Runs a TPC-H query through a local cluster, and checks it against Spark's own shuffle."""

import signal
import sys
import tempfile
from pathlib import Path

from harness import queries, tpc
from harness.cluster import running_cluster, wait_until
from harness.paths import SPARK_VERSIONS
from harness.spark import humpyard_settings, running_driver

SETTINGS = {
    "spark.master": "local[2]",
    "spark.app.name": "TPC-H query 3",
    # Tables this small would be broadcast, and finished shuffles removed before they are shown.
    "spark.sql.autoBroadcastJoinThreshold": "-1",
    "spark.cleaner.referenceTracking": "false",
}


def step(text: str) -> None:
    print(f"\n==> {text}", flush=True)


def demo(folder: Path) -> None:
    data, version = tpc.data("tpch", 1), SPARK_VERSIONS[-1]
    step("Starting three masters and three workers")
    with (
        running_cluster(folder, masters=3, workers=3) as cluster,
        running_driver(version, folder / "spark") as spark,
    ):
        print(cluster.show("status"), end="")

        step(f"Running TPC-H query 3 at scale 1 on Spark {version} with its own shuffle")
        spark.start(SETTINGS)
        expected = spark.run(queries.shipping_priority, data)

        step("Running it again through Humpyard")
        spark.start(SETTINGS | humpyard_settings(cluster.addresses))
        answer = spark.run(queries.shipping_priority, data)
        print(f"{'ORDER':<10}{'DATE':<12}{'PRIORITY':<10}REVENUE")
        for order, day, priority, revenue in answer:
            print(f"{order:<10}{day!s:<12}{priority:<10}{revenue}")
        if not answer or answer != expected:
            sys.exit(f"The answers differ. Spark's own shuffle gave {expected}")

        step("The slots that it used")
        wait_until(
            lambda: {slot["state"] for slot in cluster.json("slots")} == {"committed"},
            "every slot is committed",
        )
        print(cluster.show("slots"), end="")
    step("The answer equals the one from Spark's own shuffle. Every process has stopped.")


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with tempfile.TemporaryDirectory(prefix="humpyard-demo-") as temporary:
        demo(Path(temporary))
