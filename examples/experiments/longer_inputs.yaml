tasks: [copy, stretch]
seeds: [1, 2, 3]
settings: {score: general, window: global, units: 48, dropout: 0.1, rate: 0.005, batch_size: 32, updates: 1500}
runs:
  relative: {window: relative}
  global:
  local-p: {window: local_p}
  location-aware: {score: location_aware}
