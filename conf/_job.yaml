# Keys that train and evaluate share.
defaults:
  - _help
  - _process
  - _self_

scorer: hotcoco         # or pycocotools
report: true            # pictures, curves and the analysis of errors

tracking:
  uri: null             # MLFLOW_TRACKING_URI, or else SQLite in the working folder
  experiment: anydet
  run_name: null        # the output folder's name by default
