# `models.luong` under Adam at a constant rate. The short runs read the pairs of 16 to 47 words.
train: [train.en.gz, train.fr.gz]
valid: [dev.en.gz, dev.fr.gz]
test: [test.en.gz, test.fr.gz]
vocab_size: 4000
settings: {window: local_p, radius: 5, units: 256, batch_size: 32, updates: 600, check_every: 100, seed: 1}
runs:
  rate-0.003-seed-1: {rate: 0.003}
  rate-0.001-seed-1: {rate: 0.001}
  rate-0.003-seed-2: {rate: 0.003, seed: 2}
  rate-0.001-seed-2: {rate: 0.001, seed: 2}
  rate-0.003-seed-3: {rate: 0.003, seed: 3}
  rate-0.001-seed-3: {rate: 0.001, seed: 3}
  # One epoch of the whole corpus, with the default radius.
  local-p-epoch: {rate: 0.003, updates: null, radius: null}
  global-epoch: {rate: 0.003, updates: null, radius: null, window: global}
