# The next frame of a clip, with a convolutional LSTM. `python examples/tables.py` writes the table.
data:
  train: data/clips.parquet
inputs:
  frames: number                # (time, height, width)
task: {type: next, target: frames, score: last}
model: {cell: convlstm, hidden: 8, dropout: 0}
train: {epochs: 12, lr: 0.03}
output: runs/frame_forecast
