# A linear rise, then a constant learning rate that drops at the given fractions of the run.
kind: step
warmup: 0.05
drops: [0.6667, 0.8889]

# Generated from anydet.training.learning_rate.ScheduleSettings, without: end_factor
images: null                    # the run's length, unless the trainer's keys give one
start_factor: 0.001             # of the peak learning rate
drop_factor: 0.1                # step
