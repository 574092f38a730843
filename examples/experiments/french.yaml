# The defaults of `train`, on a language that they were not tuned on: Multi30k's raw French.
train: [train.en.gz, train.fr.gz]
valid: [val.en.gz, val.fr.gz]
test: [test_2016_flickr.en.gz, test_2016_flickr.fr.gz]
runs:
  defaults: {epochs: 5}
