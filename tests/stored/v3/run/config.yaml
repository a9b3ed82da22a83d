data:
  train:
    path: null
    format: null
    options: {}
    table: the train table
    sql: null
  validation: 0.3
  test: 0.0
  group_by:
  - user
  order_by:
  - at
  - line
  labels:
    source:
      path: null
      format: null
      options: {}
      table: the labels table
      sql: null
    as_of: cutoff
  max_length: 4
  overlong: keep_last
  summaries: true
inputs:
  at:
    type: time
    per: null
  kind:
    type: category
    per: null
    min_count: 1
    max_vocab: 1000000
  amount:
    type: number
    per: null
  pulse:
    type: number
    per: null
  region:
    type: category
    per: sequence
    min_count: 1
    max_vocab: 1000000
  age:
    type: number
    per: null
  plan:
    type: category
    per: null
    min_count: 1
    max_vocab: 1000000
  joined:
    type: time
    per: null
task:
  type: classify
  target: left
  per: sequence
  reduce: null
  positive: 'true'
  class_weights: null
  weight: null
  calibrate: true
  max_classes: 100000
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
  embedding: 16
  memory: 1
  dropout: 0.0
  members: 2
  noise: 0.0
  learned_values: 32
  sparsity: 0.069
train:
  workers: 1
  backend: auto
  device: auto
  precision: float32
  epochs: 2
  batch_tokens: 64
  batch_sequences: 16
  truncate: null
  warm_start: null
  optimizer: adam
  sparse: false
  lr: 0.003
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
output: /tmp/run
