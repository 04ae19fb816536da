package io.humpyard.spark;

import java.io.InputStream;
import java.util.NoSuchElementException;
import org.apache.spark.serializer.Serializer;
import org.apache.spark.serializer.SerializerInstance;
import scala.Product2;
import scala.Tuple2;
import scala.collection.AbstractIterator;
import scala.collection.Iterator;

/** Reads what {@link RecordSerializer} wrote. */
final class ObjectIterator extends AbstractIterator<Product2<Object, Object>> {
  private final RecordCursor cursor;
  private final SerializerInstance serializer;
  private final boolean joinsRecords;
  private Input input;
  private Iterator<Tuple2<Object, Object>> pairs;

  ObjectIterator(RecordCursor cursor, Serializer serializer) {
    this.cursor = cursor;
    this.serializer = serializer.newInstance();
    joinsRecords = serializer.supportsRelocationOfSerializedObjects();
  }

  @Override
  public boolean hasNext() {
    while (pairs == null || !pairs.hasNext()) {
      // Spark takes any EOFException, even one from a user's readObject, for the end of a stream.
      if (input != null && input.read() >= 0) {
        throw new HumpyardException("the serializer stopped before the end of its own output");
      }
      input = null;
      if (!cursor.hasNext()) {
        return false;
      }
      input = new Input();
      pairs = serializer.deserializeStream(input).asKeyValueIterator();
    }
    return true;
  }

  @Override
  public Product2<Object, Object> next() {
    if (!hasNext()) {
      throw new NoSuchElementException();
    }
    cursor.countPair();
    return pairs.next();
  }

  /** The next record, and the rest of its batch if the serializer allows them to be joined. */
  private final class Input extends InputStream {
    private int position;

    Input() {
      nextRecord();
    }

    private void nextRecord() {
      cursor.advance();
      position = cursor.start();
    }

    @Override
    public int available() {
      while (position == cursor.end() && joinsRecords && cursor.hasNextInBatch()) {
        nextRecord();
      }
      return cursor.end() - position;
    }

    @Override
    public int read() {
      return available() == 0 ? -1 : cursor.array()[position++] & 0xff;
    }

    @Override
    public int read(byte[] target, int offset, int length) {
      int copied = 0;
      for (int step; (step = Math.min(length - copied, available())) > 0; copied += step) {
        System.arraycopy(cursor.array(), position, target, offset + copied, step);
        position += step;
      }
      return copied == 0 && length > 0 ? -1 : copied;
    }
  }
}
