"""The other end of `harness.spark.Driver`."""

import sys
import traceback
from multiprocessing.connection import Connection
from typing import Any

from pyspark import SparkConf, SparkContext
from pyspark.sql import SparkSession


def serve(pipe: "Connection[Any, Any]") -> None:
    spark: SparkSession | None = None
    while True:
        try:
            request = pipe.recv()
        except EOFError:
            break
        try:
            if isinstance(request, dict):
                if spark is not None:
                    spark.stop()
                # With the JVM running, settings go to this context and not to system properties.
                SparkContext._ensure_initialized()
                spark = SparkSession(SparkContext(conf=SparkConf().setAll(list(request.items()))))
                pipe.send((True, None))
            else:
                job, arguments = request
                pipe.send((True, job(spark, *arguments)))
        except Exception:  # noqa: BLE001 - the parent raises it
            pipe.send((False, traceback.format_exc()))
    if spark is not None:
        spark.stop()
    # The JVM exits when its input ends. Waiting for it lets it stop its executors.
    gateway: Any = SparkContext._gateway
    if gateway is not None:
        gateway.proc.communicate()


if __name__ == "__main__":
    serve(Connection(int(sys.argv[1])))
