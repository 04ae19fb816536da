"""Real clusters, real Spark and TPC-H data, for the tests, the demo and the benchmark."""
