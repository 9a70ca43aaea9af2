augment:
  hflip: 0.5                    # probabilities
  vflip: 0.0
  color_jitter: 0.0             # strength, such as 0.3
  scales: [0.8, 0.9, 1.0]       # detectors: factors on data.min_size, one per batch
  scale_jitter: null            # detectors: [low, high] factors, then a crop to the canvas
  trivial_augment: true         # classifiers, like the three below
  erasing: 0.1
  mixup: 0.0
  cutmix: 0.0
