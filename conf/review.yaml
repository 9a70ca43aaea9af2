defaults:
  - _help
  - data: _unset
  - _stored_data
  - _stored_splits
  - accelerator: auto
  - precision: auto
  - _self_

# Generated from anydet.workflows.review.command.ReviewJob, without: data accelerator precision
output_dir: null                # by default a new folder under outputs/
imports: []                     # modules that register models, parts, formats or datasets
checkpoint: null                # a checkpoint, an export, or the folder of either
split: train                    # or val, or test
folds: null                     # train so many models, each without a part
fold_steps: null                # by default as many as the checkpoint's run took
trust_run: false                # let the run's config.yaml name code and downloads, for the folds
max_pictures: 200               # of the first suspects
