# Keys that train and evaluate share.
output_dir: null        # a new folder under outputs/ by default
fixed_shapes: false     # no host reads and no data-dependent shapes, at some cost in speed
scorer: hotcoco         # or pycocotools

tracking:
  uri: null             # MLFLOW_TRACKING_URI, or else SQLite in the working folder
  experiment: anydet
  run_name: null        # the output folder's name by default

hydra:
  help:
    template: |-
      usage: anydet ${hydra.job.config_name} [key=value ...]

      Groups, chosen as in model=maskrcnn:

      $APP_CONFIG_GROUPS
      Keys and their current values, set as in data.batch_size=4:

      $CONFIG
      docs/configuration.md explains each key. --hydra-help lists Hydra's own flags.
