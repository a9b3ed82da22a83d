"""The stock cells' recurrence as compiled code, for CPUs. Without it, `Recurrent` gets the same results from torch."""
