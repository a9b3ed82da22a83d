# A tag for each word. BIO tags are also scored as spans. `python examples/tables.py` writes the table.
data:
  train: data/commands.parquet
inputs:
  words: category               # an array, as long as the row's tags
task: {type: classify, target: tags, per: token}
train: {epochs: 4}
output: runs/tagger
