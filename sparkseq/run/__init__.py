"""A run's folder: what it holds, and who may write to it."""
