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
  labels: null
  max_length: null
  overlong: keep_last
inputs:
  page:
    type: category
    per: null
    min_count: 1
    max_vocab: 1000000
  at:
    type: time
    per: null
task:
- type: next
  target: page
  per: sequence
  name: page
  score: all
  top_k: 10
  negatives: 0
- type: classify
  target: churned
  per: sequence
  name: churn
  loss_weight: 2.0
  reduce: null
  positive: 'true'
  class_weights: null
  weight: weight
  max_classes: 100000
- type: multilabel
  target: groups
  per: sequence
  name: groups
  reduce: null
  threshold: 0.5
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
  embedding: 4
  memory: 1
  dropout: 0.3
train:
  workers: 1
  backend: auto
  device: auto
  precision: float32
  epochs: 2
  batch_tokens: 32
  truncate: null
  warm_start: null
  optimizer: adam
  sparse: false
  lr: 0.003
  weight_decay: 0.0
  schedule: one_cycle
  clip_norm: 1.0
  clip_value: null
  metric: page.perplexity
  keep: last
  patience: null
  checkpoint_steps: null
  checkpoint_seconds: 600.0
  retries: 3
  timeout_seconds: 60.0
  seed: 0
output: /tmp/run
