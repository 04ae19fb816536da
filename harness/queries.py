"""What runs inside a driver for more than one of the tests, the demo and the benchmark."""

from datetime import date
from pathlib import Path
from typing import Any

from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as f


def table(spark: SparkSession, data: Path, name: str) -> DataFrame:
    return spark.read.parquet(str(data / f"{name}.parquet"))


def digest_frame(frame: DataFrame, by_partition: bool = True) -> DataFrame:
    """The row count and a sum of row hashes, which may depend on each row's partition."""
    columns = [f.spark_partition_id()] if by_partition else []
    hashes = frame.select(f.xxhash64(*columns, *frame.columns).alias("hash"))
    # Halves of a hash add up without overflow.
    return hashes.selectExpr("count(*)", "sum(shiftright(hash, 32))", "sum(hash & 4294967295)")


def digest(frame: DataFrame, by_partition: bool = True) -> tuple[int, ...]:
    return tuple(digest_frame(frame, by_partition).collect()[0])


def shipping_priority(spark: SparkSession, data: Path) -> list[tuple[Any, ...]]:
    """TPC-H query 3: the ten unshipped orders with the most revenue."""
    day = date(1995, 3, 15)
    customers = table(spark, data, "customer").where(f.col("c_mktsegment") == "BUILDING")
    orders = table(spark, data, "orders").where(f.col("o_orderdate") < day)
    items = table(spark, data, "lineitem").where(f.col("l_shipdate") > day)
    top = (
        customers.join(orders, f.col("c_custkey") == f.col("o_custkey"))
        .join(items, f.col("o_orderkey") == f.col("l_orderkey"))
        .groupBy("l_orderkey", "o_orderdate", "o_shippriority")
        .agg(f.sum(f.col("l_extendedprice") * (1 - f.col("l_discount"))).alias("revenue"))
        .orderBy(f.desc("revenue"), "o_orderdate")
        .limit(10)
    )
    return [tuple(row) for row in top.collect()]
