"""Where the Makefile has put things."""

import os
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
BINARY = ROOT / "dist" / "bin" / "humpyard"
JAR = ROOT / "dist" / "humpyard-spark.jar"
TOOLS = Path(os.environ["HARNESS_TOOLS"])
QUERY_TEXTS = Path(os.environ["HARNESS_QUERY_TEXTS"])
SPARK_VERSIONS = os.environ["HARNESS_SPARK_VERSIONS"].split()
