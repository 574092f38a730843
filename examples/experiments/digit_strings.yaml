settings:
  # Filters, size and stride. They leave one step of memory for every 120 ms.
  convolutions: [[32, 5, 2], [48, 5, 2], [64, 7, 3], [64, 3, 1], [64, 1, 1]]
  score: general
  window: global
  units: 64
  dropout: 0.1
  rate: 0.004
  batch_size: 32
  updates: 5000
  seed: 1
runs:
  relative: {window: relative}
  global:
  location-aware: {score: location_aware}
