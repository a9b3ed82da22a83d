data:
  train:
    path: /data/clicks.parquet
    format: null
    options: {}
    table: null
    sql: null
  validation: 0.3
  test: 0.0
  group_by:
  - user
  order_by:
  - at
  max_length: null
  overlong: keep_last
inputs:
  page:
    type: category
    per: null
    min_count: 1
    max_vocab: 1000000
  spend:
    type: number
    per: null
  note:
    type: text
    per: null
    min_count: 1
    max_vocab: 30000
    split: words
    lowercase: true
  at:
    type: time
    per: null
task:
  type: classify
  target: churned
  per: sequence
  reduce: null
  positive: 'true'
model:
  cell: lstm
  layers: 2
  hidden: 3
  bidirectional: true
  pooling: max
  embedding: 2
  dropout: 0.0
train:
  workers: 1
  backend: torch
  device: auto
  epochs: 2
  batch_tokens: 32
  optimizer: adam
  lr: 0.05
  weight_decay: 0.0
  schedule: one_cycle
  clip_norm: 1.0
  clip_value: null
  metric: auc
  patience: null
  checkpoint_steps: null
  checkpoint_seconds: 600.0
  seed: 0
output: /runs/stored
