"""Predicting and evaluating with a trained model: the same code in a Spark task and without Spark."""
