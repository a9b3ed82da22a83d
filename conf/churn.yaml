# Who will leave, from what each user did before the day that it was asked. `python examples/tables.py` writes
# the tables. Then: sparkseq predict runs/churn data/clicks.parquet predictions --labels data/churn.parquet
data:
  train: data/clicks.parquet
  group_by: [user]
  order_by: [at]
  labels: {source: data/churn.parquet, as_of: cutoff}
  validation: {after: 2024-05-01}       # by cutoff
  max_length: 50
inputs:
  page: category
  at: time
task: {type: classify, target: churned, class_weights: balanced}
train: {epochs: 4}
output: runs/churn
