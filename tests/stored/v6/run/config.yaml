data:
  train:
    path: /unused.parquet
    format: null
    options: {}
    table: null
    sql: null
  validation: 0.2
  test: 0.0
  group_by:
  - user
  order_by:
  - at
  - line
  labels:
    source:
      path: /labels.parquet
      format: null
      options: {}
      table: null
      sql: null
    as_of: cutoff
  max_length: null
  overlong: keep_last
  summaries: false
  labels_together: true
inputs:
  kind:
    type: category
    per: null
    min_count: 1
    max_vocab: 1000000
  amount:
    type: number
    per: null
task:
- type: classify
  target: left
  per: sequence
  name: left
  reduce: null
  positive: 'true'
  class_weights: null
  weight: null
  calibrate: true
  max_classes: 100000
- type: regress
  target: spent
  per: sequence
  name: spent
  reduce: null
model:
  cell: lstm
  cell_options: {}
  layers: 1
  hidden: 4
  bidirectional: false
  batch_norm: false
  input_dropout: 0.0
  recurrent_dropout: 0.0
  penalties: {}
  encoder: null
  modules: []
  pooling: max
  embedding: 8
  memory: 14
  dropout: 0.0
train:
  workers: 1
  backend: auto
  device: cpu
  precision: float32
  epochs: 2
  batch_tokens: 64
  truncate: null
  warm_start: null
  optimizer: adam
  sparse: false
  lr: 0.003
  weight_decay: 0.0
  schedule: one_cycle
  clip_norm: 1.0
  clip_value: null
  metric: left.auc
  keep: last
  patience: null
  checkpoint_steps: null
  checkpoint_seconds: 600.0
  retries: 3
  timeout_seconds: 60.0
  seed: 0
output: /runs/run
