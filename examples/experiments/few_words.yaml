# Nothing here is passed to `train`. The baseline is the task's own (Ashby et al. 2021).
runs:
  gre: {words: 800, baseline: 21.0}
  ice: {words: 800, baseline: 12.0}
  ita: {words: 800, baseline: 19.0}
  lav: {words: 800, baseline: 55.0}
  rum: {words: 800, baseline: 10.0}
  fre: {words: 8000, baseline: 8.5}
  hun: {words: 8000, baseline: 1.8}
  kor: {words: 8000, baseline: 16.3}
