# A linear rise, then a constant rate that drops at the given fractions of the run.
kind: step
images: null
warmup: 0.05
start_factor: 0.001
drops: [0.6667, 0.8889]
drop_factor: 0.1
