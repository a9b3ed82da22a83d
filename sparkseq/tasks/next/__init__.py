"""The task `next`."""
