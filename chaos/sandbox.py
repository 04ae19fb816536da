"""Namespaces in which a program is root of a network of its own, and which nothing outlives."""

import os
import shutil
import signal
import subprocess
import sys
from collections.abc import Mapping, Sequence

PACKAGES = {
    "ip": "iproute2",
    "nsenter": "util-linux",
    "setpriv": "util-linux",
    "unshare": "util-linux",
}
# Only root has these on its path in some distributions, and `ip` and `tc` are there.
SYSTEM_FOLDERS = ["/usr/sbin", "/sbin"]
# When the first process of a PID namespace ends, the kernel kills the others.
UNSHARE = [
    *("setpriv", "--pdeathsig", "KILL"),
    *("unshare", "--user", "--map-root-user", "--net"),
    *("--pid", "--fork", "--kill-child", "--mount-proc"),
]
# That process also has to reap orphans, which a shell does and Python does not.
INIT = ["sh", "-c", '"$@"; exit $?', "init"]


def require_tools() -> None:
    os.environ["PATH"] = os.pathsep.join([os.environ["PATH"], *SYSTEM_FOLDERS])
    for tool, package in PACKAGES.items():
        if shutil.which(tool) is None:
            sys.exit(f"This needs `{tool}`, from the package {package}.")
    if subprocess.run([*UNSHARE, "true"], check=False).returncode != 0:
        sys.exit("This needs user namespaces, which this machine or container does not allow.")


def run(command: Sequence[str], variables: Mapping[str, str]) -> int:
    """Returns or raises only when every process in the sandbox has ended."""
    process = subprocess.Popen(
        [*UNSHARE, *INIT, *command],
        stdin=subprocess.DEVNULL,
        env={**os.environ, **variables},
        start_new_session=True,
    )
    try:
        return process.wait()
    finally:
        if process.poll() is None:
            os.killpg(process.pid, signal.SIGTERM)
            process.wait()
