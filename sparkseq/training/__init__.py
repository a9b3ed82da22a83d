"""The training loop and its parts: gradients, the optimiser, the schedule, checkpoints and logging.

Start with `loop.py`, which calls the others.
"""
