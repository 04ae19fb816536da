"""A worker's peak resident size under 1,000 writers, slow disks and readers that stop reading."""

import subprocess

import pytest

from harness.cluster import Place, free_addresses, running_cluster
from harness.paths import ROOT

EXAMPLES = ROOT / "target" / "release" / "examples"
MIB = 1 << 20
CONNECTION_BYTES = 128 << 10
long = pytest.mark.long


@pytest.mark.parametrize(
    ("memory", "disks", "executors", "partitions", "record_bytes", "bytes_per_task"),
    [
        pytest.param(256 * MIB, 1, 10, 100_000, 2000, 600_000, id="small-blocks"),
        pytest.param(256 * MIB, 1, 10, 100_000, 200, 1_000_000, id="tiny-blocks", marks=long),
        pytest.param(256 * MIB, 1, 10, 100_000, 20_000, 1_100_000, id="full-frames", marks=long),
        pytest.param(256 * MIB, 1, 1000, 100_000, 20_000, 1_100_000, id="connections", marks=long),
        pytest.param(256 * MIB, 1, 1000, 100_000, 2000, 500_000, id="uncredited", marks=long),
        pytest.param(1024 * MIB, 1, 10, 100_000, 20_000, 2_200_000, id="default", marks=long),
    ],
)
def test_resident_size_stays_within_the_limit(
    tmp_path, memory, disks, executors, partitions, record_bytes, bytes_per_task
):
    master, *workers = free_addresses(3)
    slow = ["env", f"LD_PRELOAD={EXAMPLES / 'libslow_disks.so'}"]
    places = [Place(master), *(Place(worker, slow) for worker in workers)]
    options = ["--memory", str(memory)]
    with running_cluster(tmp_path, 1, 2, [], options, places, disks) as cluster:
        load = {
            "master": master,
            "worker": workers[0],
            "executors": executors,
            "partitions": partitions,
            "record-bytes": record_bytes,
            "bytes-per-task": bytes_per_task,
        }
        command = [EXAMPLES / "crowd", *(f"--{name}={value}" for name, value in load.items())]
        subprocess.run(command, check=True, timeout=600)
        peaks = [worker.peak_resident_bytes() for worker in cluster.workers]
    print(f"peaks of {[peak // MIB for peak in peaks]} MiB")
    assert min(peaks) > memory * 5 / 8, "the slow disks never filled the buffers"
    assert max(peaks) <= memory * 1.1 + executors * CONNECTION_BYTES
