package io.humpyard.spark;

import java.io.ByteArrayOutputStream;
import java.util.HashMap;
import java.util.Map;
import org.apache.spark.serializer.SerializationStream;
import org.apache.spark.serializer.Serializer;
import org.apache.spark.serializer.SerializerInstance;
import org.apache.spark.unsafe.Platform;
import scala.reflect.ClassTag;
import scala.reflect.ClassTag$;

/**
 * Turns pairs into Humpyard's records with Spark's serializer. Each pair is serialized at once,
 * because its producer may change it afterwards.
 *
 * <p>If the serializer's output can be cut apart and regrouped, as Kryo's can, a record is one
 * pair. Otherwise, as for Java's, a record is a whole stream of several pairs for one partition.
 */
final class RecordSerializer {
  private static final ClassTag<Object> ANY = ClassTag$.MODULE$.Object();

  /** A partition's stream ends at this size, which is many times that of its class descriptions. */
  private static final int STREAM_BYTES = 32 << 10;

  /** A guess at the heap that an open stream takes besides its output. */
  private static final int OPEN_STREAM_BYTES = 8 << 10;

  /** All streams end when together they take this much heap. */
  private static final long MAX_OPEN_BYTES = 32 << 20;

  private final SerializerInstance serializer;
  private final PageWriter pages;
  private final Stream shared;
  private final Map<Integer, Stream> open = new HashMap<>();
  private long openBytes;

  RecordSerializer(Serializer serializer, PageWriter pages) {
    this.serializer = serializer.newInstance();
    this.pages = pages;
    shared = serializer.supportsRelocationOfSerializedObjects() ? new Stream() : null;
  }

  void write(int partition, Object key, Object value) {
    if (shared != null) {
      shared.add(key, value);
      shared.objects.flush();
      shared.emit(partition);
      return;
    }
    Stream stream = open.get(partition);
    if (stream == null) {
      stream = new Stream();
      open.put(partition, stream);
    } else {
      openBytes -= OPEN_STREAM_BYTES + stream.size();
    }
    stream.add(key, value);
    if (stream.size() >= STREAM_BYTES) {
      open.remove(partition).end(partition);
    } else if ((openBytes += OPEN_STREAM_BYTES + stream.size()) > MAX_OPEN_BYTES) {
      endOpenStreams();
    }
  }

  void finish() {
    endOpenStreams();
    if (shared != null) {
      shared.objects.close();
    }
  }

  private void endOpenStreams() {
    open.forEach((partition, stream) -> stream.end(partition));
    open.clear();
    openBytes = 0;
  }

  private final class Stream extends ByteArrayOutputStream {
    final SerializationStream objects = serializer.serializeStream(this);

    void add(Object key, Object value) {
      objects.writeKey(key, ANY).writeValue(value, ANY);
    }

    void emit(int partition) {
      pages.write(partition, buf, Platform.BYTE_ARRAY_OFFSET, count);
      reset();
    }

    void end(int partition) {
      objects.close();
      emit(partition);
    }
  }
}
