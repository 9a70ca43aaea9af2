# Your own data. Give data.root.
batch_size: null  # per device; by default 2, or 16 for a classifier

# Generated from anydet.data.settings.DataSettings, without: synthetic download download_from
min_size: 800                   # detectors: the short side
max_size: null                  # the long side's limit; 5/3 of min_size
canvas: null                    # [height, width], for one canvas instead of several
image_size: 224                 # classifiers: the side
resize: pad                     # classifiers: pad keeps the whole image; or crop
format: auto
root: null
train:
  annotations: null
  images: null
val:
  annotations: null
  images: null
test:
  annotations: null
  images: null
options: {}                     # for a user's own format
classes: null                   # a list of names, to train on those alone
val_fraction: 0.2               # held out when there is no validation split
split_seed: 0
num_workers: null               # per device; by default chosen from the cores
max_dropped: 0.05               # the share of images or objects that may be unusable
exif: auto                      # apply or ignore, where labels cannot tell
repair_boxes: true              # a box that disagrees with its mask becomes the mask's extent
crowd_as_objects: null          # true for tools that mark every brush mask as a crowd
class_attribute: null           # VIA: the region attribute that holds the class
separate_masks: null            # id maps: whether each connected shape is an object
cache_images: false             # keep resized copies on disk
loader: torch                   # or rocal
