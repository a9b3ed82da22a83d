"""From a table's rows to a rank's batch.

Read in this order: `recipe` (what to take from the table), `examples` (rows to sequences), `encoding`
(sequences to numbers), `shards` and `manifest` (the stored form), `plan` (which sequences in which step)
and `loader` (a rank's slice of each step, as tensors).
"""
