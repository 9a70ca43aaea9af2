hydra:
  help:
    template: |-
      usage: anydet ${hydra.job.config_name} [key=value ...]

      Groups, chosen as in model=maskrcnn:

      $APP_CONFIG_GROUPS
      Keys and their current values, set as in data.batch_size=4:

      $CONFIG
      docs/configuration.md explains each key. --hydra-help lists Hydra's own flags.
