# Half a cosine up, then half a cosine down, as torch's OneCycleLR.
kind: onecycle
warmup: 0.3
start_factor: 0.04
end_factor: 0.000004

# Generated from anydet.training.learning_rate.ScheduleSettings, only: images
images: null                    # the run's length, unless the trainer's keys give one
