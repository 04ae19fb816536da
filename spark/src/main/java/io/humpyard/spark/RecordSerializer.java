package io.humpyard.spark;

import java.io.OutputStream;
import java.util.Arrays;
import java.util.HashMap;
import java.util.Map;
import org.apache.spark.serializer.SerializationStream;
import org.apache.spark.serializer.Serializer;
import org.apache.spark.serializer.SerializerInstance;
import org.apache.spark.unsafe.Platform;
import org.apache.spark.util.collection.PartitionedPairBuffer;
import scala.Option;
import scala.Tuple2;
import scala.collection.Iterator;
import scala.reflect.ClassTag;
import scala.reflect.ClassTag$;

/**
 * Turns pairs into Humpyard's records with Spark's serializer.
 *
 * <p>If the serializer's output can be cut apart and regrouped, as Kryo's can, a record is one
 * pair. Otherwise, as for Java's, a record is a whole stream of several pairs for one partition.
 *
 * <p>A pair is serialized at once, because its producer may change it afterwards. The exception is
 * whole streams for many partitions, where Spark's own shuffle keeps the objects too.
 */
final class RecordSerializer {
  private static final ClassTag<Object> ANY = ClassTag$.MODULE$.Object();

  /** A partition's stream ends at this size, which is many times that of its class descriptions. */
  private static final int STREAM_BYTES = 32 << 10;

  /** Pairs that wait are serialized when they take this much heap. */
  private static final long MAX_WAITING_BYTES = 32 << 20;

  /** This many open streams take about as much. */
  private static final int MAX_OPEN_STREAMS = 800;

  private static final int MAX_ARRAY_BYTES = Integer.MAX_VALUE - 16;

  private final SerializerInstance serializer;
  private final PageWriter pages;
  private final Stream shared;
  private final Map<Integer, Stream> open = new HashMap<>();

  /** Null unless there are too many partitions to keep a stream open for each. */
  private PartitionedPairBuffer<Object, Object> waiting;

  RecordSerializer(Serializer serializer, int partitions, PageWriter pages) {
    this.serializer = serializer.newInstance();
    this.pages = pages;
    shared = serializer.supportsRelocationOfSerializedObjects() ? new Stream() : null;
    waiting = shared == null && partitions > MAX_OPEN_STREAMS ? emptyBuffer() : null;
  }

  void write(int partition, Object key, Object value) {
    if (shared != null) {
      shared.add(key, value);
      shared.objects.flush();
      shared.emit(partition);
    } else if (waiting == null) {
      addToStream(partition, key, value);
    } else {
      waiting.insert(partition, key, value);
      if (waiting.estimateSize() > MAX_WAITING_BYTES) {
        writeWaiting();
      }
    }
  }

  void finish() {
    if (shared != null) {
      shared.objects.close();
    } else if (waiting != null) {
      writeWaiting();
    }
    endOpenStreams();
  }

  private void addToStream(int partition, Object key, Object value) {
    Stream stream = open.computeIfAbsent(partition, absent -> new Stream());
    stream.add(key, value);
    if (stream.count >= STREAM_BYTES) {
      open.remove(partition).end(partition);
    }
  }

  /** The sort is stable, so each partition keeps its order. */
  private void writeWaiting() {
    Iterator<Tuple2<Tuple2<Object, Object>, Object>> pairs =
        waiting.partitionedDestructiveSortedIterator(Option.empty());
    for (int last = -1; pairs.hasNext(); ) {
      Tuple2<Tuple2<Object, Object>, Object> pair = pairs.next();
      int partition = (Integer) pair._1()._1();
      if (partition != last) {
        endOpenStreams();
        last = partition;
      }
      addToStream(partition, pair._1()._2(), pair._2());
    }
    waiting = emptyBuffer();
  }

  private void endOpenStreams() {
    open.forEach((partition, stream) -> stream.end(partition));
    open.clear();
  }

  private static PartitionedPairBuffer<Object, Object> emptyBuffer() {
    return new PartitionedPairBuffer<>(64);
  }

  /** Java's own buffer takes a lock in every call, and there are several calls for each pair. */
  private final class Stream extends OutputStream {
    byte[] bytes = new byte[64];
    int count;
    final SerializationStream objects = serializer.serializeStream(this);

    @Override
    public void write(int value) {
      makeRoom(1);
      bytes[count++] = (byte) value;
    }

    @Override
    public void write(byte[] source, int offset, int length) {
      makeRoom(length);
      System.arraycopy(source, offset, bytes, count, length);
      count += length;
    }

    private void makeRoom(int length) {
      long needed = (long) count + length;
      if (needed > MAX_ARRAY_BYTES) {
        throw new HumpyardException("a pair takes over " + MAX_ARRAY_BYTES + " bytes");
      }
      if (needed > bytes.length) {
        long roomy = Math.min(2L * bytes.length, MAX_ARRAY_BYTES);
        bytes = Arrays.copyOf(bytes, (int) Math.max(needed, roomy));
      }
    }

    void add(Object key, Object value) {
      objects.writeKey(key, ANY).writeValue(value, ANY);
    }

    void emit(int partition) {
      pages.write(partition, bytes, Platform.BYTE_ARRAY_OFFSET, count);
      count = 0;
    }

    void end(int partition) {
      objects.close();
      emit(partition);
    }
  }
}
