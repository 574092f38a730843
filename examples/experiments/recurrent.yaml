# The best recurrent recipe that was found for Multi30k's tokenised text.
train: [train.en.gz, train.de.gz]
valid: [val.en.gz, val.de.gz]
test: [test_2016_flickr.en.gz, test_2016_flickr.de.gz]
tokenize: none
runs:
  recurrent:
    epochs: 24
    dropout: 0.3
    batch_tokens: 2048
    learning_rate: 0.004
    softmax_share: 0.3
    consistency: 2
    precision: auto
