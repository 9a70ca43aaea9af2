# COCO 2017 in its own layout.
defaults:
  - custom
  - _self_

format: coco
root: data/coco
train: {annotations: annotations/instances_train2017.json, images: train2017}
val: {annotations: annotations/instances_val2017.json, images: val2017}

# Generated from anydet.datasets.settings.DataSettings, only: download download_from
download: false                 # true fetches the parts of COCO 2017 that the root lacks: 20 GB in all
download_from: 'http://images.cocodataset.org'
