"""Whole Spark jobs, timed with the built-in shuffle and with Humpyard."""
