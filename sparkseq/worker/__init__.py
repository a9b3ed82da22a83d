"""A rank's process: starting it, watching it, and the work that it does. It needs no Spark."""
