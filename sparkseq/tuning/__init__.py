"""A search for better settings, on Optuna."""
