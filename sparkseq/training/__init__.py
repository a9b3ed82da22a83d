"""What one rank does: join the others, train, take checkpoints and write the results. It needs no Spark."""
