# Luong et al. 2015, Tables 1 and 4, on Multi30k's raw text. The first run is the one that the
# others are tested against. A radius of 5 is well below the sentences' mean of 15 tokens.
train: [train.en.gz, train.de.gz]
valid: [val.en.gz, val.de.gz]
test: [test_2016_flickr.en.gz, test_2016_flickr.de.gz]
settings: {epochs: 5, softmax_share: 0.3, precision: auto}
runs:
  general:
  no-attention: {model: cho, rnn: lstm}
  local-p: {window: local_p, radius: 5}
  local-m: {window: local_m, radius: 5}
  dot: {score: dot}
  concat: {score: concat}
  location: {score: location}
  no-input-feeding: {input_feeding: false}
  bahdanau: {model: bahdanau}
  hard: {window: hard}
  local-p-seed-2: {window: local_p, radius: 5, seed: 2}
  local-p-seed-3: {window: local_p, radius: 5, seed: 3}
