"""The output layers that the tasks' heads are built from."""
