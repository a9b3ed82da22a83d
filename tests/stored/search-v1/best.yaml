data:
  train:
    path: /unused.parquet
  validation: 0.3
inputs:
  words:
    type: category
task:
  type: classify
  target: label
model:
  hidden: 8
  embedding: 8
  dropout: 0.0
train:
  epochs: 10
  batch_tokens: 256
  lr: 0.05
output: /tmp/search/best
