package io.humpyard.spark;

import org.apache.spark.MapOutputTrackerMaster;
import org.apache.spark.ShuffleDependency;
import org.apache.spark.SparkConf;
import org.apache.spark.SparkContext;
import org.apache.spark.TaskContext;
import org.apache.spark.scheduler.SparkListener;
import org.apache.spark.scheduler.SparkListenerStageCompleted;
import org.apache.spark.scheduler.StageInfo;
import org.apache.spark.shuffle.ShuffleHandle;
import org.apache.spark.shuffle.ShuffleReadMetricsReporter;
import org.apache.spark.shuffle.ShuffleReader;
import org.apache.spark.shuffle.ShuffleWriteMetricsReporter;
import org.apache.spark.shuffle.ShuffleWriter;
import org.apache.spark.shuffle.sort.SortShuffleManager;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/**
 * Sends Spark's shuffles through a Humpyard cluster, or through a bucket.
 *
 * <p>It extends {@link SortShuffleManager} because Spark SQL copies every row for any other kind of
 * manager, and because that is the one type that both Spark 3.5 and 4.3 accept.
 */
public final class HumpyardShuffleManager extends SortShuffleManager {
  private static final Logger LOG = LoggerFactory.getLogger(HumpyardShuffleManager.class);

  private final Settings settings;
  private final boolean isDriver;
  private boolean attached;

  /** An executor learns its run from its first task. A driver that has fallen back has none. */
  private NativeClient client;

  /**
   * If the cluster cannot take the application, the driver fails at once or falls back. It decides
   * once, because Spark trusts all shuffles or none to outlive executors.
   */
  public HumpyardShuffleManager(SparkConf conf, boolean isDriver) {
    super(conf);
    this.settings = new Settings(conf, isDriver);
    this.isDriver = isDriver;
    if (!isDriver) {
      return;
    }
    try {
      client = NativeClient.start(settings, conf.get("spark.app.name", ""));
      SparkDefaults.forHumpyard(conf);
    } catch (HumpyardException.ClusterUnusable unusable) {
      if (!settings.fallback) {
        throw unusable;
      }
      LOG.warn(
          "This application uses Spark's own shuffle, as {} allows. {}",
          Settings.FALLBACK,
          unusable.getMessage());
      SparkDefaults.forFallback(conf, unusable.getMessage());
    }
  }

  /** The bytes that this JVM's writers and readers hold under {@code spark.humpyard.memory}. */
  public long memoryUsed() {
    NativeClient existing = existingClient();
    return existing == null ? 0 : existing.memoryUsed();
  }

  @Override
  public <K, V, C> ShuffleHandle registerShuffle(
      int shuffleId, ShuffleDependency<K, V, C> dependency) {
    NativeClient driver = existingClient();
    if (driver == null) {
      return super.registerShuffle(shuffleId, dependency);
    }
    attach(dependency.rdd().context());
    HumpyardShuffleHandle<K, V, C> shuffle =
        new HumpyardShuffleHandle<>(shuffleId, dependency, driver, settings);
    driver.checkLimits(shuffle);
    return shuffle;
  }

  /** The context is out of reach until its first shuffle. */
  private synchronized void attach(SparkContext spark) {
    if (!attached) {
      MapOutputTrackerMaster tracker = (MapOutputTrackerMaster) spark.env().mapOutputTracker();
      if (!spark.isLocal()) {
        SparkCompat.turnOffReduceLocality(tracker);
      }
      LossEndpoint.start(spark.env().rpcEnv(), new LostMaps(client, spark, tracker));
      spark.addSparkListener(new CommitAtStageEnd(client));
      attached = true;
    }
  }

  @Override
  @SuppressWarnings("unchecked")
  public <K, V> ShuffleWriter<K, V> getWriter(
      ShuffleHandle handle, long mapId, TaskContext context, ShuffleWriteMetricsReporter metrics) {
    if (!(handle instanceof HumpyardShuffleHandle)) {
      return super.getWriter(handle, mapId, context, metrics);
    }
    HumpyardShuffleHandle<K, V, Object> shuffle = (HumpyardShuffleHandle<K, V, Object>) handle;
    return new HumpyardShuffleWriter<>(clientFor(shuffle), shuffle, mapId, context, metrics);
  }

  @Override
  @SuppressWarnings("unchecked")
  public <K, C> ShuffleReader<K, C> getReader(
      ShuffleHandle handle,
      int startMap,
      int endMap,
      int startPartition,
      int endPartition,
      TaskContext context,
      ShuffleReadMetricsReporter metrics) {
    if (!(handle instanceof HumpyardShuffleHandle)) {
      return super.getReader(
          handle, startMap, endMap, startPartition, endPartition, context, metrics);
    }
    HumpyardShuffleHandle<K, Object, C> shuffle = (HumpyardShuffleHandle<K, Object, C>) handle;
    Winners winners =
        Winners.of(handle.shuffleId(), startMap, endMap, startPartition, endPartition);
    return new HumpyardShuffleReader<>(clientFor(shuffle), shuffle, winners, context, metrics);
  }

  /** Spark calls this in every JVM, and may write the same shuffle id again afterwards. */
  @Override
  public boolean unregisterShuffle(int shuffleId) {
    NativeClient existing = existingClient();
    if (existing != null) {
      try {
        if (isDriver) {
          existing.remove(shuffleId);
        }
      } finally {
        existing.forget(shuffleId);
      }
    }
    return super.unregisterShuffle(shuffleId);
  }

  @Override
  public void stop() {
    try {
      NativeClient existing = existingClient();
      if (existing != null) {
        existing.close();
      }
    } catch (HumpyardException error) {
      LOG.warn("The application's shuffles stay until its lease ends. {}", error.getMessage());
    } finally {
      super.stop();
    }
  }

  private synchronized NativeClient existingClient() {
    return client;
  }

  private synchronized NativeClient clientFor(HumpyardShuffleHandle<?, ?, ?> shuffle) {
    if (client == null) {
      client = NativeClient.join(settings, shuffle);
    }
    return client;
  }

  /** Only a hint, because Spark can drop events. Readers ask for the commit too. */
  private static final class CommitAtStageEnd extends SparkListener {
    private final NativeClient client;

    CommitAtStageEnd(NativeClient client) {
      this.client = client;
    }

    @Override
    public void onStageCompleted(SparkListenerStageCompleted event) {
      StageInfo stage = event.stageInfo();
      if (stage.shuffleDepId().isDefined() && stage.failureReason().isEmpty()) {
        client.startCommit((Integer) stage.shuffleDepId().get());
      }
    }
  }
}
