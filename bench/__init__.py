"""Whole Spark jobs, timed with Humpyard and with other shuffles."""
