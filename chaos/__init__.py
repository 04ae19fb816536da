"""Real Spark jobs against real servers, under random faults that no job may notice."""
