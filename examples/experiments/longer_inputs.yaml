# With no `compile`, unless `adam` gives the constant rate of Keras's Adam.
tasks: [copy, stretch]
settings: {score: general, window: global, units: 48, dropout: 0.1, adam: null, batch_size: 32, updates: 5000, seeds: [1]}
runs:
  relative: {window: relative, seeds: [1, 2, 3, 4, 5]}
  relative-adam: {window: relative, adam: 0.003, seeds: [1, 2, 3, 4, 5]}
  global:
  local-p: {window: local_p}
  location-aware: {score: location_aware}
