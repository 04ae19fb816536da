"""Where the Makefile has put things."""

import os
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
BINARY = ROOT / "dist" / "bin" / "humpyard"
JAR = ROOT / "dist" / "humpyard-spark.jar"
TOOLS = Path(os.environ["HUMPYARD_TOOLS"])
SPARK_VERSIONS = os.environ["HUMPYARD_SPARK_VERSIONS"].split()
