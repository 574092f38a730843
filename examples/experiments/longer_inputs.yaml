tasks: [copy, stretch]
settings: {score: general, window: global, units: 48, dropout: 0.1, rate: 0.005, batch_size: 32, updates: 5000, seeds: [1]}
runs:
  relative: {window: relative, seeds: [1, 2, 3]}
  global:
  local-p: {window: local_p}
  location-aware: {score: location_aware}
