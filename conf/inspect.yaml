defaults:
  - _help
  - _augment
  - data: custom
  - model: null                 # by default, the kind that suits the labels
  - _self_

output_dir: null                # a new folder under outputs/ by default
samples: 12                     # images drawn per split
write_coco: false               # also write the cleaned labels as COCO JSON
