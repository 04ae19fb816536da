"""TPC-H data, generated once."""

import shutil
import subprocess
import sys
from pathlib import Path

from harness.paths import TOOLS


def data(scale: float, tables: str = "customer,lineitem,nation,orders") -> Path:
    """A folder of Parquet files, one for each table."""
    folder = TOOLS / f"tpch-{scale:g}-{tables.replace(',', '-')}"
    if not folder.exists():
        print(f"==> Generating TPC-H data at scale {scale:g} into {folder}", flush=True)
        partial = Path(f"{folder}.partial")
        shutil.rmtree(partial, ignore_errors=True)
        generator = Path(sys.executable).with_name("tpcgen-cli")
        options = [f"--scale-factor={scale}", f"--tables={tables}", f"--output-dir={partial}"]
        subprocess.run([generator, "tpch", "parquet", "--quiet", *options], check=True)
        partial.rename(folder)
    return folder
