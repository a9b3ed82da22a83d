"""Series for forecasting: stored once, and read as windows that the plan draws."""
