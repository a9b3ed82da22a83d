# From a date as people write it to ISO 8601, letter by letter. `python examples/tables.py` writes the table.
data:
  train: data/dates.parquet
inputs:
  written: {type: text, split: chars}
task:
  type: seq2seq
  target: {column: iso, type: text, split: chars}     # an array column needs only its name
  beam_width: 3
model: {hidden: 64, dropout: 0.1}
train: {epochs: 5, lr: 0.01}
output: runs/sequence_to_sequence
