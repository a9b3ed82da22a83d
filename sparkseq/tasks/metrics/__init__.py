"""Metrics, made of sums that add up across batches, ranks and partitions."""
