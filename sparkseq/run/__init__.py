"""A run's folder: what it holds, what a job may do with it, and who may write to it."""
