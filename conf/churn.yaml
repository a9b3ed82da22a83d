# Who will leave, from what each user did before the day that it was asked. `python examples/tables.py` writes
# the tables. Then: sparkseq predict runs/churn data/clicks.parquet predictions --as-of 2024-06-01 --explain
data:
  train: data/clicks.parquet
  group_by: [user]
  order_by: [at]
  labels: {source: data/churn.parquet, as_of: cutoff}
inputs:
  page: category
  at: time
task: {type: classify, target: churned}
output: runs/churn
