"""Reading sources and writing predictions with Spark."""
