"""Times Spark jobs with the built-in shuffle and with Humpyard, alternating the two."""

import argparse
import os
import signal
import statistics
import sys
import tempfile
import time
from pathlib import Path

from bench import jobs
from harness import tpc
from harness.cluster import Cluster, running_cluster, wait_until
from harness.paths import SPARK_VERSIONS
from harness.spark import Driver, humpyard_settings, running_driver

SETTINGS = {"spark.master": "local[2]", "spark.sql.adaptive.enabled": "false"}
LINEITEM_SCALE = 2


def settle(driver: Driver, cluster: Cluster) -> None:
    """Removes the last run's shuffle, so that none of its work falls into the next run's time."""

    def is_clean() -> bool:
        driver.run(jobs.collect_garbage)
        time.sleep(0.3)
        return not driver.shuffle_files() and cluster.total("copies") == 0

    wait_until(is_clean, "the shuffle is removed")
    os.sync()


def compare(job: jobs.Job, sides: list[Driver], cluster: Cluster, rounds: int) -> str:
    """One row of the table. `sides` is the built-in shuffle and then Humpyard."""
    data = tpc.data("tpch", LINEITEM_SCALE, "lineitem") if job.reads_lineitem else Path()
    digests, stored_bytes = [], []
    for driver in sides:
        before = cluster.total("replicated_bytes_total")
        digests.append(driver.run(jobs.digest, job, data))
        stored_bytes.append(cluster.total("replicated_bytes_total") - before)
        settle(driver, cluster)
    if digests[0] != digests[1] or stored_bytes[1] == 0:
        sys.exit(f"{job.name}: digests {digests} with {stored_bytes[1]} bytes replicated")

    times: list[list[float]] = [[], []]
    for _ in range(1 + rounds):
        for driver, taken in zip(sides, times, strict=True):
            taken.append(driver.run(jobs.seconds, job, data))
            settle(driver, cluster)
    timed = [taken[1:] for taken in times]
    medians = [statistics.median(taken) for taken in timed]
    cells = [f"{m:.2f} ({min(t):.2f}-{max(t):.2f})" for m, t in zip(medians, timed, strict=True)]
    ratio = medians[0] / medians[1]
    return (
        f"| {job.name} | {cells[0]} | {cells[1]} | {ratio:.2f}x | {stored_bytes[1] / 2**20:.1f} |"
    )


def bench(version: str, chosen: list[jobs.Job], rounds: int, folder: Path) -> None:
    with (
        running_cluster(folder, masters=1, workers=3) as cluster,
        running_driver(version, folder / "built-in", "4g") as built_in,
        running_driver(version, folder / "humpyard", "4g") as humpyard,
    ):
        built_in.start(SETTINGS)
        humpyard.start(SETTINGS | humpyard_settings(cluster.addresses))
        print(f"\nSpark {version}: median seconds of {rounds} runs (fastest-slowest)\n")
        print("| Job | Built-in | Humpyard | Speed-up | MiB per copy |")
        print("|---|--:|--:|--:|--:|")
        for job in chosen:
            print(compare(job, [built_in, humpyard], cluster, rounds), flush=True)


def main() -> None:
    names = [job.name for job in jobs.JOBS]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--spark", nargs="+", choices=SPARK_VERSIONS, default=SPARK_VERSIONS)
    parser.add_argument("--jobs", nargs="+", choices=names, default=names)
    parser.add_argument("--rounds", type=int, choices=range(1, 100), default=3, metavar="N")
    options = parser.parse_args()
    chosen = [job for job in jobs.JOBS if job.name in options.jobs]
    if any(job.reads_lineitem for job in chosen):
        tpc.data("tpch", LINEITEM_SCALE, "lineitem")
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    for version in options.spark:
        with tempfile.TemporaryDirectory(prefix="humpyard-bench-") as folder:
            bench(version, chosen, options.rounds, Path(folder))


if __name__ == "__main__":
    main()
