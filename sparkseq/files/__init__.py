"""What can be known of a source's files, and of earlier predictions, without Spark."""
