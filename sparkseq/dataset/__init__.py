"""From sequences to a rank's batch: statistics, preprocessing, buckets, shards, the plan and the loader."""
