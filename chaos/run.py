"""One run from start to end, inside the sandbox."""

import sys
import traceback
from collections.abc import Sequence
from pathlib import Path
from threading import Event

from chaos.network import Network, Throttle
from chaos.report import Report
from chaos.schedule import Schedule, in_background
from chaos.workload import Workload
from harness.cluster import Cluster, running_cluster, wait_until
from harness.secrets import SECURED
from harness.spark import running_driver

MASTERS = 3
WORKERS = 4
DISKS = 2
# Less than a job writes, so that faults also meet flushes and senders that wait.
WORKER_OPTIONS = ["--memory", "64MiB"]
# The servers are beyond loopback, in network namespaces that nothing else can reach.
OPTIONS = [] if SECURED else ["--insecure"]
PANIC = "panicked at"


def passes(folder: Path, version: str, kinds: Sequence[str], count: int, seed: int) -> bool:
    report = Report(folder / "chaos.log")
    network = Network(MASTERS + WORKERS)
    if "slow-link" in kinds and not Throttle.works_on(network.hosts[0]):
        report.note("slow-link is left out: it needs `tc` and the kernel's tbf qdisc", show=True)
        kinds = [kind for kind in kinds if kind != "slow-link"] or sys.exit("No fault is left.")
    places = [host.place for host in network.hosts]
    with running_cluster(
        folder, MASTERS, WORKERS, OPTIONS, OPTIONS + WORKER_OPTIONS, places=places, disks=DISKS
    ) as cluster:
        try:
            with running_driver(version, folder / "spark") as driver:
                workload = Workload(driver, cluster, report)
                _run_under_faults(workload, cluster, network, report, kinds, count, seed)
                workload.finish()
            _wait_until_empty(cluster)
            _check_servers(cluster)
            passed = True
        except Exception:  # noqa: BLE001 - the summary follows it
            report.note(traceback.format_exc(), show=True)
            passed = False
    panics = _panics([*(server.log for server in cluster.servers), folder / "spark" / "driver.log"])
    for panic in panics:
        report.note(panic, show=True)
    report.print_summary()
    return passed and not panics


def _run_under_faults(
    workload: Workload,
    cluster: Cluster,
    network: Network,
    report: Report,
    kinds: Sequence[str],
    count: int,
    seed: int,
) -> None:
    done = Event()
    jobs = in_background(lambda: workload.run_until(done))

    def check() -> None:
        _check_servers(cluster)
        if jobs.done():
            jobs.result()

    try:
        Schedule(cluster, network, report, workload.job_is_running, check).run(kinds, count, seed)
    except Exception as error:
        # Stopping Spark takes a while, so the timeline gets the moment of the failure here.
        report.note(f"stopping: {error}", show=True)
        raise
    finally:
        done.set()
    jobs.result()
    cluster.wait_until_ready()


def _check_servers(cluster: Cluster) -> None:
    for server in cluster.servers:
        if server.has_exited_by_itself():
            raise RuntimeError(f"{server.name} has exited by itself; see {server.log}")


def _wait_until_empty(cluster: Cluster) -> None:
    wait_until(lambda: cluster.total("copies") == 0, "the workers hold no copies")
    wait_until(lambda: cluster.total("memory_used_bytes") == 0, "the workers use no memory")


def _panics(logs: Sequence[Path]) -> list[str]:
    lines = ((log, line) for log in logs for line in log.read_text(errors="replace").splitlines())
    return [f"{log.name}: {line}" for log, line in lines if PANIC in line]
