defaults:
  - _unset
  - _self_

format: auto
classes: null       # a list of names, to train on those alone
val_fraction: 0.2   # held out when there is no validation split
split_seed: 0

max_dropped: 0.05         # the share of a split's images or objects that may be unusable
exif: auto                # apply or ignore, where the labels cannot tell
repair_boxes: true        # a box that disagrees with its mask becomes the mask's extent
crowd_as_objects: null    # true for tools that mark every brush mask as a crowd
class_attribute: null     # VIA: the region attribute that holds the class
separate_masks: null      # id maps: whether each connected shape is an object

min_size: 800       # detectors: the short side
max_size: null      # the limit on the long side; 5/3 of min_size by default
canvas: null        # [height, width], for one canvas instead of several
image_size: 224     # classifiers: the side
resize: pad         # classifiers: pad keeps the whole image; crop takes a part

batch_size: null    # per device; 2 for detectors and 16 for classifiers by default
num_workers: null   # per device; chosen from the cores by default
cache_images: false # keep resized copies on disk
loader: torch       # or rocal
