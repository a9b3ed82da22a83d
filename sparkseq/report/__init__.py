"""What a run shows of itself, made on the driver from its folder: `report.html` and TensorBoard's events."""
