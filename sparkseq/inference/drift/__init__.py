"""Drift: a tally of the rows that a model is given, and what it shows beside the training data."""
