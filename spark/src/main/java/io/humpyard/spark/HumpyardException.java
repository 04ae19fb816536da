package io.humpyard.spark;

/** A failure of Humpyard's, whose message names the cause. */
public class HumpyardException extends RuntimeException {
  private static final long serialVersionUID = 1L;

  HumpyardException(String message) {
    super("Humpyard: " + message);
  }

  /** The masters or the bucket do not answer, or there are too few workers. */
  static final class ClusterUnusable extends HumpyardException {
    private static final long serialVersionUID = 1L;

    ClusterUnusable(String message) {
      super(message);
    }
  }

  /** Map output is gone, and only running its maps again brings it back. */
  static final class DataLost extends HumpyardException {
    private static final long serialVersionUID = 1L;

    DataLost(String message) {
      super(message);
    }
  }
}
