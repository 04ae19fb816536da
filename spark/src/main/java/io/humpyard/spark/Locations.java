package io.humpyard.spark;

import org.apache.spark.storage.BlockManagerId;
import org.apache.spark.storage.BlockManagerId$;
import scala.Option;

/**
 * The location in a map's status, which carries its receipt. It names no real executor or host,
 * whose loss would make Spark drop the output.
 */
final class Locations {
  private static final String HOST = "humpyard.invalid";
  private static final String EXECUTOR = "humpyard";
  private static final String BARRIER_EXECUTOR = "humpyard-barrier";

  private Locations() {}

  static BlockManagerId of(String receipt, boolean barrier) {
    String executor = barrier ? BARRIER_EXECUTOR : EXECUTOR;
    return BlockManagerId$.MODULE$.apply(executor, HOST, 1, Option.apply(receipt));
  }

  static boolean isOurs(BlockManagerId location) {
    return location.host().equals(HOST);
  }

  static boolean isBarrier(BlockManagerId location) {
    return location.executorId().equals(BARRIER_EXECUTOR);
  }

  /** Adds the receipt to a list in the form that {@link Native} takes. */
  static void appendReceipt(BlockManagerId location, StringBuilder receipts) {
    receipts.append(location.topologyInfo().get()).append(',');
  }
}
