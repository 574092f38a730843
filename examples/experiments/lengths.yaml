# Bahdanau et al. 2015, Figure 2, and Luong et al. 2015, Figure 6, on Europarl English to French.
train: [train.en.gz, train.fr.gz]
valid: [dev.en.gz, dev.fr.gz]
test: [test.en.gz, test.fr.gz]
settings: {epochs: 1, batch_tokens: 2048, dropout: 0.1, softmax_share: 0.3, precision: auto}
length_groups: 10
runs:
  global:
  cho: {model: cho}
  local-p: {window: local_p, radius: 10}
