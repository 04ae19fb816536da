package io.humpyard.spark;

import org.apache.spark.SparkConf;

/**
 * Spark's own settings that depend on where shuffles go. It reads them after the manager starts.
 */
final class SparkDefaults {
  /** Shows in the Environment tab and the event log. */
  static final String FALLBACK_CAUSE = "spark.shuffle.humpyardFallbackCause";

  private static final String IO_PLUGIN = "spark.shuffle.sort.io.plugin.class";
  private static final String TRACKING = "spark.dynamicAllocation.shuffleTracking.enabled";

  private SparkDefaults() {}

  /** Tracking would keep idle executors for the sake of files that they do not have. */
  static void forHumpyard(SparkConf conf) {
    conf.remove(FALLBACK_CAUSE);
    conf.set(IO_PLUGIN, HumpyardShuffleDataIO.class.getName());
    conf.set(TRACKING, "false");
  }

  /** Spark ignores tracking when it has an external shuffle service. */
  static void forFallback(SparkConf conf, String cause) {
    conf.set(FALLBACK_CAUSE, cause);
    conf.set(TRACKING, "true");
  }

  static boolean shufflesRemotely(SparkConf conf) {
    return conf.get("spark.shuffle.manager", "").equals(HumpyardShuffleManager.class.getName())
        && !conf.contains(FALLBACK_CAUSE);
  }
}
