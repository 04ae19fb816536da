package io.humpyard.spark;

import java.util.ArrayList;
import java.util.List;
import java.util.function.IntPredicate;
import org.apache.spark.MapOutputTrackerMaster;
import org.apache.spark.ShuffleStatus;
import org.apache.spark.scheduler.MapStatus;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;
import scala.Tuple2;
import scala.collection.Iterator;

/**
 * Makes the driver forget the maps whose output is lost. Spark then runs just those again, and
 * rolls back what it must, as it does when an executor with local shuffle files dies.
 */
final class LostMaps {
  private static final Logger LOG = LoggerFactory.getLogger(LostMaps.class);

  private final NativeClient client;
  private final MapOutputTrackerMaster tracker;
  private String declared = "";

  LostMaps(NativeClient client, MapOutputTrackerMaster tracker) {
    this.client = client;
    this.tracker = tracker;
  }

  /** Acts on what the master has declared lost since the last call. */
  void checkDeclared() {
    String loss = client.declaredLoss();
    if (!loss.equals(declared) && !loss.isEmpty()) {
      forget(outputs(id -> true, Long.MAX_VALUE), loss, false);
    }
    declared = loss;
  }

  /**
   * Acts on a read that failed in {@code task}. If that is news, every shuffle is searched, because
   * Spark allows a stage only four failures.
   */
  void reported(int shuffleId, long task, String loss) {
    // Task ids count up, and a map that started after the reader is not what it failed to read.
    if (forget(outputs(id -> id == shuffleId, task), loss, loss.isEmpty())) {
      forget(outputs(id -> true, Long.MAX_VALUE), loss, true);
    }
  }

  private List<Output> outputs(IntPredicate shuffles, long beforeTask) {
    List<Output> outputs = new ArrayList<>();
    Iterator<Tuple2<Object, ShuffleStatus>> entries = tracker.shuffleStatuses().iterator();
    while (entries.hasNext()) {
      Tuple2<Object, ShuffleStatus> entry = entries.next();
      if (!shuffles.test((Integer) entry._1())) {
        continue;
      }
      MapStatus[] maps = entry._2().withMapStatuses(all -> all.clone());
      for (int index = 0; index < maps.length; index++) {
        MapStatus map = maps[index];
        if (map != null && map.mapId() < beforeTask && Locations.isOurs(map.location())) {
          outputs.add(new Output(entry._2(), index, map));
        }
      }
    }
    return outputs;
  }

  private boolean forget(List<Output> outputs, String loss, boolean search) {
    StringBuilder receipts = new StringBuilder();
    outputs.forEach(output -> Locations.appendReceipt(output.map.location(), receipts));
    boolean[] lost = client.areLost(loss, receipts.toString(), search);
    int count = 0;
    for (int position = 0; position < lost.length; position++) {
      if (lost[position]) {
        outputs.get(position).forget();
        count++;
      }
    }
    if (count > 0) {
      tracker.incrementEpoch();
      LOG.warn(
          "The output of {} maps is lost, and Spark will run them again if it needs it", count);
    }
    return count > 0;
  }

  private static final class Output {
    final ShuffleStatus shuffle;
    final int index;
    final MapStatus map;

    Output(ShuffleStatus shuffle, int index, MapStatus map) {
      this.shuffle = shuffle;
      this.index = index;
      this.map = map;
    }

    /**
     * Each attempt has its own location, so a newer one stays. The tasks of a barrier stage can
     * only run together: one that is unfinished is left to its readers, whose failure reruns it
     * whole.
     */
    void forget() {
      if (!Locations.isBarrier(map.location())) {
        shuffle.removeMapOutput(index, map.location());
      } else if (shuffle.numAvailableMapOutputs() == shuffle.mapStatuses().length) {
        shuffle.removeOutputsByFilter(location -> true);
      }
    }
  }
}
