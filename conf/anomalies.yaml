# Learns what a sensor does next, with no labels. `python examples/tables.py` writes the table. Then each reading
# gets a `surprise` from: sparkseq predict runs/anomalies data/sensors.parquet scored
data:
  train: data/sensors.parquet
  group_by: [machine]
  order_by: [at]
  validation: {after: 2024-01-04}
inputs:
  level: number
task: {type: next, target: level, per: token}
model: {hidden: 32, dropout: 0}
train: {truncate: 50, epochs: 5, lr: 0.01}    # memory follows the 50, however long a series is
output: runs/anomalies
