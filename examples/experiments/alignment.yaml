# Each run trains two models, one for each direction.
settings: {epochs: 1, units: 128, dropout: 0.1, softmax_share: 0.3, precision: auto}
runs:
  global:
  local-p: {window: local_p, radius: 10}
