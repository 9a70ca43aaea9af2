defaults:
  - _help
  - data: _unset
  - _stored_data
  - _stored_splits
  - accelerator: auto
  - precision: auto
  - _self_

# Generated from anydet.workflows.compare.CompareJob, without: data accelerator precision
output_dir: null                # by default a new folder under outputs/
imports: []                     # modules that register models, parts, formats or datasets
runs: []                        # two output folders, checkpoints or exports: [first,second]
split: val                      # or test; of the second's data, unless data.* is given
