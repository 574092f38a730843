# Letters and phonemes are written with spaces between them, so that each is a word.
settings:
  vocab_type: word
  num_layers: 2
  units: 192
  dropout: 0.1
  epochs: 6
  batch_tokens: 2048
  precision: auto
runs:
  global:
  local-p: {window: local_p, radius: 3}
  monotonic: {window: monotonic}
