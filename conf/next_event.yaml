# Each user's next page. `python examples/tables.py` writes the table.
data:
  train: data/clicks.parquet
  group_by: [user]
  order_by: [at]
  validation: {after: 2024-05-01}
  test: {after: 2024-06-01}
inputs:
  page: category
  at: time
task: {type: next, target: page, top_k: 3}
train: {epochs: 6}
output: runs/next_event
