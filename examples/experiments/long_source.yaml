settings:
  units: 48
  dropout: 0.1
  rate: 0.005
  minutes: 4
  seed: 1
  stages:
    - {length: 20, batch_size: 32, check_every: 100}
    - {length: 200, batch_size: 8, check_every: 50}
    - {length: 2000, batch_size: 2, check_every: 10}
runs:
  relative: {window: relative}
  global: {window: global}
