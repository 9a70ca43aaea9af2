# A linear rise, then half a cosine. Times are fractions of the run; factors are of the peak rate.
kind: cosine
images: null    # the run's length in images seen, unless the trainer's keys give one
warmup: 0.1
start_factor: 0.001
end_factor: 0.0
