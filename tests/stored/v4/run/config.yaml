data:
  train:
    path: /unused
    format: null
    options: {}
    table: null
    sql: null
  validation:
    last: 7
  test: 0.0
  group_by:
  - shop
  order_by:
  - day
  labels: null
  max_length: null
  overlong: keep_last
inputs:
  promo:
    type: category
    per: null
    known_ahead: true
    min_count: 1
    max_vocab: 1000000
  price:
    type: number
    per: null
    known_ahead: true
  visits:
    type: number
    per: null
  weather:
    type: category
    per: null
    min_count: 1
    max_vocab: 1000000
  region:
    type: category
    per: sequence
    min_count: 1
    max_vocab: 1000000
  area:
    type: number
    per: sequence
task:
  type: forecast
  target: sold
  per: sequence
  horizon: 7
  season: 7
  quantiles:
  - 0.1
  - 0.5
  - 0.9
  backtests: 1
  context: 28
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
  pooling: last
  embedding: 8
  memory: 1
  dropout: 0.0
train:
  workers: 1
  backend: auto
  device: auto
  precision: float32
  epochs: 1
  batch_tokens: 560
  batch_sequences: 16
  windows: 4
  refit_epochs: 2
  truncate: null
  warm_start: null
  optimizer: adamw
  sparse: false
  lr: 0.005
  weight_decay: 28.0
  schedule: one_cycle
  clip_norm: 1.0
  clip_value: null
  metric: mase
  keep: last
  patience: null
  checkpoint_steps: null
  checkpoint_seconds: 600.0
  retries: 3
  timeout_seconds: 60.0
  seed: 0
output: /tmp/v4/run
