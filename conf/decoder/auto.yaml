kind: auto               # Viterbi where there is a frame loss, and beam search otherwise.
lm_weight: null          # Null is tuned on dev at each evaluation.
insertion_penalty: null  # Likewise.
prior_scale: 0.5         # Viterbi divides the posteriors by the class priors to this power,
duration_quantile: 0.05  # and holds a phone at least as long as this quantile of its examples.
ngram_order: 3           # For beam search, from 1 to 3.
beam_size: 16
