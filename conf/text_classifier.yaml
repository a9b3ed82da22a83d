# A label for each text. `python examples/tables.py` writes the table.
data:
  train: data/reviews.parquet
inputs:
  review: text
task: {type: classify, target: sentiment}
train: {epochs: 4}
output: runs/text_classifier
