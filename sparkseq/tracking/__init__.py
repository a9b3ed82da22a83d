"""A run in MLflow: what is logged, and the model that MLflow serves."""
