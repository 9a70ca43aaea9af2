defaults:
  - _help
  - data: custom
  - accelerator: auto
  - precision: auto
  - _self_

# Generated from anydet.workflows.label.settings.LabelJob, without: data accelerator precision
output_dir: null                # by default a new folder under outputs/
imports: []                     # modules that register models, parts, formats or datasets
make: null                      # masks or selection
