# Each shop's sales in the next 14 days, with a band. `python examples/tables.py` writes the table, whose last rows have
# the planned promotions and no sales yet. Then: sparkseq predict runs/forecast data/sales.parquet forecasts.csv
data:
  train: data/sales.parquet
  group_by: [shop]
  order_by: [day]
inputs:
  promo: {type: category, known_ahead: true}
task: {type: forecast, target: sold, horizon: 14}
output: runs/forecast
