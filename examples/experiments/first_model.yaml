languages: [de, fr]
settings: {model: luong, compile: none, units: 128, batch_size: 64, epochs: 2, seeds: [1, 2, 3]}
runs:
  stock: {model: stock}
  stock-adam: {model: stock, compile: logits}
  luong:
  luong-adam: {compile: logits}
  luong-names: {compile: names}
