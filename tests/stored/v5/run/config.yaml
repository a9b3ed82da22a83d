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
  labels: null
  max_length: null
  overlong: keep_last
  summaries: false
inputs:
  page:
    type: category
    per: null
    min_count: 1
    max_vocab: 1000000
  at:
    type: time
    per: null
  note:
    type: text
    per: null
    min_count: 1
    max_vocab: 30000
    split: words
    lowercase: true
    pretrained: tiny-model
task:
- type: next
  target: page
  per: sequence
  name: page
  score: all
  top_k: 3
  negatives: 0
  share_embeddings: true
  repeats: true
  later_share: 0.3
  exclude_seen: true
  end: true
- type: next
  target: at
  per: sequence
  name: at
  score: all
  top_k: 10
  negatives: 0
- type: multilabel
  target: tags
  per: sequence
  name: tags
  reduce: null
  threshold: 0.5
  fit_thresholds: true
  max_classes: 100000
model:
  cell: mingru
  cell_options: {}
  layers: 1
  hidden: 8
  residual: true
  bidirectional: false
  batch_norm: false
  input_dropout: 0.0
  recurrent_dropout: 0.0
  penalties: {}
  encoder: null
  modules: []
  pooling: attention
  embedding: 4
  memory: 1
  dropout: 0.0
train:
  workers: 1
  backend: auto
  device: auto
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
  metric: page.perplexity
  keep: last
  patience: null
  checkpoint_steps: null
  checkpoint_seconds: 600.0
  retries: 3
  timeout_seconds: 60.0
  seed: 0
output: /runs/run
