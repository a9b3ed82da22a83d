"""`forecast`: quantiles of each series' next periods."""
