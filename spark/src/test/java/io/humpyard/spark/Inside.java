package io.humpyard.spark;

import org.apache.spark.MapOutputTrackerMaster;
import org.apache.spark.SparkContext;
import org.apache.spark.SparkEnv;
import org.apache.spark.scheduler.MapStatus;
import org.apache.spark.serializer.Serializer;
import scala.collection.Iterator;

/** Parts of the driver's SparkEnv, which Py4J cannot reflect on in Spark 4.3. */
public final class Inside {
  private Inside() {}

  public static MapStatus[] mapStatuses(int shuffleId) {
    MapOutputTrackerMaster tracker = (MapOutputTrackerMaster) SparkEnv.get().mapOutputTracker();
    return tracker.shuffleStatuses().apply(shuffleId).mapStatuses();
  }

  /** Does now, and to the end, what Spark does once a shuffle has been garbage-collected. */
  public static void removeShuffles(SparkContext spark) {
    MapOutputTrackerMaster tracker = (MapOutputTrackerMaster) SparkEnv.get().mapOutputTracker();
    Iterator<Object> ids = tracker.shuffleStatuses().keysIterator();
    while (ids.hasNext()) {
      spark.cleaner().get().doCleanupShuffle((Integer) ids.next(), true);
    }
  }

  public static Serializer serializer() {
    return SparkEnv.get().serializer();
  }

  public static long memoryUsed() {
    return ((HumpyardShuffleManager) SparkEnv.get().shuffleManager()).memoryUsed();
  }
}
