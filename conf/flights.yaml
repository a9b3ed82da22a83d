# From each aircraft's flights so far, predict its next destination.
# `make demo` writes data/flights.csv, with `python examples/flights.py fetch`.
data:
  train: data/flights.csv
  validation: 0.1                 # a tenth of the aircraft
  group_by: [tailnum]
  order_by: [time_hour, minute]
inputs:
  dest: category
  origin: category
  carrier: category
  time_hour: time
task: {type: next, target: dest}
model: {hidden: 64, dropout: 0.1}
train: {workers: 2, epochs: 4, batch_tokens: 2048, lr: 0.02}
output: runs/flights
