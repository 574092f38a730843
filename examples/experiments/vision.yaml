# The sensors of Mnih et al. 2014. A digit lies anywhere in an image of `side` pixels.
settings: {epochs: 100, learning_rate: 0.001, seed: 1}
runs:
  mnist: &mnist {side: 28, num_glimpses: 6, glimpse_size: 8}
  mnist-random: {<<: *mnist, random_glimpses: true}
  translated: &translated {side: 60, num_glimpses: 8, glimpse_size: 12, scales: 3}
  translated-random: {<<: *translated, random_glimpses: true}
