# Keys that train and evaluate share.
defaults:
  - _help
  - _self_

seed: 0
ipex: false             # Intel's archived extension, for the CPU and XPUs
output_dir: null        # a new folder under outputs/ by default
fixed_shapes: false     # no host reads and no data-dependent shapes, at some cost in speed
scorer: hotcoco         # or pycocotools
report: true            # pictures, curves and the analysis of errors

tracking:
  uri: null             # MLFLOW_TRACKING_URI, or else SQLite in the working folder
  experiment: anydet
  run_name: null        # the output folder's name by default
