package io.humpyard.spark;

import org.apache.spark.SparkEnv;
import org.apache.spark.storage.BlockManagerId;
import org.apache.spark.storage.BlockManagerId$;
import scala.Option;

/**
 * The location in a map's status, which carries its receipt.
 *
 * <p>Its executor is the driver, because Spark drops the output of an executor that is lost, and
 * asks an external shuffle service about one that it does not know.
 */
final class Locations {
  /** Where lost maps are moved to, so that Spark can drop them by host. */
  static final String LOST_HOST = "lost.humpyard.invalid";

  private static final String HOST = "humpyard.invalid";
  private static final String EXECUTOR = "driver";
  private static final int PORT = 1;
  private static final int BARRIER_PORT = 2;

  private Locations() {}

  static BlockManagerId of(String receipt, boolean barrier) {
    // Local mode has one host, and preferring it costs nothing.
    BlockManagerId here = SparkEnv.get().blockManager().blockManagerId();
    String host = here.isDriver() ? here.host() : HOST;
    int port = barrier ? BARRIER_PORT : PORT;
    return BlockManagerId$.MODULE$.apply(EXECUTOR, host, port, Option.apply(receipt));
  }

  static BlockManagerId asLost(BlockManagerId old) {
    return BlockManagerId$.MODULE$.apply(EXECUTOR, LOST_HOST, old.port(), old.topologyInfo());
  }

  /** Whether it is Humpyard's, and not yet known to be lost. */
  static boolean isLive(BlockManagerId location) {
    return location.port() <= BARRIER_PORT && !location.host().equals(LOST_HOST);
  }

  static boolean isBarrier(BlockManagerId location) {
    return location.port() == BARRIER_PORT;
  }

  /** Adds the receipt to a list in the form that {@link Native} takes. */
  static void appendReceipt(BlockManagerId location, StringBuilder receipts) {
    receipts.append(location.topologyInfo().get()).append(',');
  }
}
