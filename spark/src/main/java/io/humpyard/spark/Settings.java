package io.humpyard.spark;

import java.util.Arrays;
import java.util.List;
import java.util.Locale;
import java.util.function.LongSupplier;
import org.apache.spark.SparkConf;
import org.apache.spark.SparkContext$;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;
import scala.Tuple2;

/** The {@code spark.humpyard.*} settings, checked once at start. */
final class Settings {
  private static final Logger LOG = LoggerFactory.getLogger(Settings.class);
  private static final String PREFIX = "spark.humpyard.";
  private static final String MASTERS = PREFIX + "masters";
  private static final String CREDENTIALS = PREFIX + "credentials";
  private static final String STORAGE = PREFIX + "storage";
  private static final String COPIES = PREFIX + "copies";
  private static final String TAG = PREFIX + "tag";
  private static final String MEMORY = PREFIX + "memory";
  private static final String CODEC = PREFIX + "codec";
  private static final String TIMEOUT = PREFIX + "timeout";
  static final String FALLBACK = PREFIX + "fallback";
  private static final List<String> KNOWN =
      Arrays.asList(MASTERS, CREDENTIALS, STORAGE, COPIES, TAG, MEMORY, CODEC, TIMEOUT, FALLBACK);
  static final String ENCRYPTION = "spark.io.encryption.enabled";
  private static final String HADOOP_PREFIX = "spark.hadoop.";
  private static final String SPARK_CODEC = "spark.io.compression.codec";

  final String masters;
  final String credentials;
  final boolean encrypted;
  final String storage;
  final String hadoop;
  final int copies;
  final String tag;
  final int tasks;
  final long memoryBytes;
  final long timeoutMs;
  final boolean fallback;
  private final String codec;

  Settings(SparkConf conf, boolean isDriver) {
    for (Tuple2<String, String> setting : conf.getAll()) {
      String name = setting._1();
      if (name.toLowerCase(Locale.ROOT).startsWith(PREFIX) && !KNOWN.contains(name)) {
        Native.refuseSetting(name, String.join(",", KNOWN));
      }
    }
    refuse(conf, "spark.shuffle.push.enabled", "Humpyard takes the place of push-based shuffle");
    masters = conf.get(MASTERS, "").trim();
    credentials = conf.get(CREDENTIALS, "").trim();
    encrypted = conf.getBoolean(ENCRYPTION, false);
    storage = conf.get(STORAGE, "").trim();
    if (masters.isEmpty() && storage.isEmpty()) {
      throw new HumpyardException(
          MASTERS + " is not set; list the masters as HOST:PORT,... or give " + STORAGE + " a URL");
    }
    StringBuilder pairs = new StringBuilder();
    for (Tuple2<String, String> setting : conf.getAllWithPrefix(HADOOP_PREFIX)) {
      if (setting._2().indexOf('\0') < 0) {
        pairs.append(setting._1()).append('\0').append(setting._2()).append('\0');
      }
    }
    hadoop = pairs.toString();
    copies = (int) positive(conf, COPIES, "1 or 2", () -> conf.getInt(COPIES, 2));
    tag = conf.get(TAG, "").trim();
    memoryBytes =
        conf.contains(MEMORY)
            ? positive(conf, MEMORY, "a size such as 256m", () -> conf.getSizeAsBytes(MEMORY))
            : -1;
    timeoutMs =
        positive(
            conf,
            TIMEOUT,
            "a time such as 120s",
            () -> conf.getTimeAsSeconds(TIMEOUT, "120s") * 1000);
    tasks = tasks(conf, isDriver);
    try {
      fallback = conf.getBoolean(FALLBACK, false);
    } catch (IllegalArgumentException malformed) {
      throw wrong(FALLBACK, conf.get(FALLBACK), "true or false");
    }
    codec =
        conf.contains(CODEC) ? conf.get(CODEC).trim().toLowerCase(Locale.ROOT) : sparksCodec(conf);
    codec(Native.LZ4);
  }

  /** The codec for a shuffle whose records {@code automatic} suits best. */
  int codec(int automatic) {
    switch (codec) {
      case "auto":
        return automatic;
      case "lz4":
        return Native.LZ4;
      case "zstd":
        return Native.ZSTD;
      case "none":
        return Native.NONE;
      default:
        throw wrong(CODEC, codec, "auto, lz4, zstd or none");
    }
  }

  /** What Spark's own settings ask for. It takes a codec by its short name or its class. */
  private static String sparksCodec(SparkConf conf) {
    if (!conf.getBoolean("spark.shuffle.compress", true)) {
      return "none";
    }
    if (!conf.contains(SPARK_CODEC)) {
      return "auto";
    }
    String chosen = conf.get(SPARK_CODEC);
    for (String name : Arrays.asList("lz4", "zstd")) {
      String type = "org.apache.spark.io." + name + "CompressionCodec";
      if (chosen.equalsIgnoreCase(name) || chosen.equalsIgnoreCase(type)) {
        return name;
      }
    }
    LOG.warn("Humpyard lacks the {} `{}`, so shuffles use {}=auto", SPARK_CODEC, chosen, CODEC);
    return "auto";
  }

  /** How many tasks an executor runs at once. A driver that cannot know checks for one. */
  private static int tasks(SparkConf conf, boolean isDriver) {
    String master = conf.get("spark.master", "");
    boolean standalone = master.startsWith("spark://") || master.startsWith("local-cluster");
    // By default a standalone executor has its machine's cores, and others have one.
    int byDefault = standalone && !isDriver ? Runtime.getRuntime().availableProcessors() : 1;
    int cores =
        master.startsWith("local") && !standalone
            ? SparkContext$.MODULE$.numDriverCores(master)
            : conf.getInt("spark.executor.cores", byDefault);
    return Math.max(1, (int) (cores / conf.getDouble("spark.task.cpus", 1)));
  }

  private static long positive(SparkConf conf, String name, String expected, LongSupplier parse) {
    long value;
    try {
      value = parse.getAsLong();
    } catch (IllegalArgumentException malformed) {
      value = 0;
    }
    if (value <= 0) {
      throw wrong(name, conf.get(name), expected);
    }
    return value;
  }

  private static HumpyardException wrong(String name, String value, String expected) {
    return new HumpyardException(name + " is `" + value + "`, and must be " + expected);
  }

  private static void refuse(SparkConf conf, String name, String reason) {
    if (conf.getBoolean(name, false)) {
      throw new HumpyardException(name + " is not supported: " + reason + "; turn it off");
    }
  }
}
