# At each cycle of an engine, the cycles that it has left. `python examples/tables.py` writes the table.
data:
  train: data/engines.parquet
  group_by: [engine]
  order_by: [cycle]
inputs:
  heat: number
  pressure: number
task: {type: regress, target: remaining, per: token}    # an estimate sees no later cycle
train: {epochs: 15}
output: runs/remaining_life
