"""The training loop and its parts: gradients, the optimiser, checkpoints and logging."""
