"""Tasks: what is predicted, the loss that trains it, the metrics that judge it, and its figures in the report."""
