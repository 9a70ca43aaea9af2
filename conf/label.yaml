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
weights: 'hf://facebook/sam2.1-hiera-tiny'  # masks: a SAM 2, or its folder
labels_as: null                 # masks: also as coco, yolo, labelme, cvat or label_studio
max_pictures: 100               # masks: how many of the least certain are drawn
source: null                    # selection: a folder, a video or a glob
count: null                     # selection: how many images to choose
checkpoint: null                # selection: a model whose doubt counts too
