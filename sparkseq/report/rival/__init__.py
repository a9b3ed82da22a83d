"""LightGBM on what a model's members read, scored beside the model on the same rows."""
