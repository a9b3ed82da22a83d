# What each customer will buy next, among what they have not bought. `python examples/tables.py` writes the table.
data:
  train: data/purchases.parquet
  group_by: [customer]
  order_by: [at]
  validation: {last: 1}    # each customer's last purchase but one
  test: {last: 1}          # and their last
inputs:
  item: category
task: {type: next, target: item, exclude_seen: true}
train: {epochs: 6}
output: runs/recommender
