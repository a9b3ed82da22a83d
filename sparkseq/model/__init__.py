"""Columns, encoder and task as one module; saving it, loading it, and predicting with it."""
