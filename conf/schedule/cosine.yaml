# A linear rise, then half a cosine.
# Generated from anydet.training.learning_rate.ScheduleSettings, without: drops drop_factor
kind: cosine
images: null                    # the run's length, unless the trainer's keys give one
warmup: 0.1                     # the fraction of the run that rises to the peak
start_factor: 0.001             # of the peak learning rate
end_factor: 0.0
