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
  labels: null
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
  class_weights: null
  weight: null
  max_classes: 100000
model:
  cell: gru
  cell_options: {}
  layers: 1
  hidden: 3
  bidirectional: true
  batch_norm: false
  input_dropout: 0.0
  recurrent_dropout: 0.0
  penalties: {}
  encoder: null
  modules: []
  pooling: max
  embedding: 2
  memory: 5
  dropout: 0.0
train:
  workers: 1
  backend: torch
  device: auto
  precision: float32
  epochs: 2
  batch_tokens: 32
  truncate: null
  warm_start: null
  optimizer: adam
  sparse: true
  lr: 0.05
  weight_decay: 0.0
  schedule: one_cycle
  clip_norm: 1.0
  clip_value: null
  metric: auc
  keep: last
  patience: null
  checkpoint_steps: null
  checkpoint_seconds: 600.0
  retries: 3
  timeout_seconds: 60.0
  seed: 0
output: /runs/stored
