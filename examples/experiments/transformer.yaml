# Transformer-Tiny (Wu et al. 2021) on Multi30k's tokenised text.
train: [train.en.gz, train.de.gz]
valid: [val.en.gz, val.de.gz]
test: [test_2016_flickr.en.gz, test_2016_flickr.de.gz]
tokenize: none
runs:
  transformer:
    model: transformer
    epochs: 40
    average: 5
    dropout: 0.25
    batch_tokens: 2048
    learning_rate: 0.005
    warmup: 800
    softmax_share: 0.3
    precision: auto
