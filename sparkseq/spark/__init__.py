"""All that touches Spark: sessions, sources, prepare, the barrier stage, evaluate and predict."""
