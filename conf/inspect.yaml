defaults:
  - _help
  - data: custom
  - model: null                 # by default, the kind that suits the labels
  - _self_

# Generated from anydet.workflows.inspect.InspectJob, without: data model
output_dir: null                # by default a new folder under outputs/
imports: []                     # modules that register models, parts, formats or datasets
samples: 12                     # images drawn per split
write_coco: false               # also write the cleaned labels as COCO JSON
augment:
  hflip: 0.5                    # a probability
  vflip: 0.0
  color_jitter: 0.0             # a strength, such as 0.3
  scales: [0.8, 0.9, 1.0]       # detectors: factors on min_size, one per batch
  scale_jitter: null            # detectors: [low, high] factors, then a crop
  rot90: 0.0                    # detectors: the probability of a quarter turn
  mosaic: 0.0                   # detectors: the probability of joining crops of four images
  mosaic_until: 0.85            # the fraction of the run at which mosaics stop
  repeat_rare: 0.0              # repeats the classes that are in a lower share of images
  trivial_augment: true         # classifiers, like the next three
  erasing: 0.1
  mixup: 0.0
  cutmix: 0.0
  transforms: []                # torchvision v2 transforms, each with _target_
