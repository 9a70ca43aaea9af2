# csv/version_N/metrics.csv; a resumed run takes the next N.
csv:
  _target_: lightning.pytorch.loggers.CSVLogger
  save_dir: ${output_dir}
  name: csv
