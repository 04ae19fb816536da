import org.apache.spark.ShuffleSuite;

/** Spark's suite is abstract, and its settings ignore system properties. */
public class HumpyardShuffleSuite extends ShuffleSuite {
  public HumpyardShuffleSuite() {
    for (String name : System.getProperties().stringPropertyNames()) {
      if (name.matches("spark\\.(shuffle\\.manager|humpyard\\..*|executor\\.extraClassPath)")) {
        conf().set(name, System.getProperty(name));
      }
    }
  }
}
