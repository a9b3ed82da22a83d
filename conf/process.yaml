# Each ticket's next activity, the time until it, and its end. `python examples/tables.py` writes the table.
data:
  train: data/tickets.parquet
  group_by: [ticket]
  order_by: [at]
inputs:
  activity: category
  at: time
task: {type: next, target: [activity, at], end: true}
train: {epochs: 4}
output: runs/process
