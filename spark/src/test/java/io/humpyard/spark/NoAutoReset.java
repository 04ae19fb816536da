package io.humpyard.spark;

import com.esotericsoftware.kryo.Kryo;
import org.apache.spark.serializer.KryoRegistrator;

/** Makes Kryo's records depend on those before them in their stream. */
public final class NoAutoReset implements KryoRegistrator {
  @Override
  public void registerClasses(Kryo kryo) {
    kryo.setAutoReset(false);
  }
}
