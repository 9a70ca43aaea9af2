# Your own data. Give data.root.
batch_size: null  # per device; by default 2, or 16 for a classifier
pixel_range: auto  # or [low, high]: what becomes black and white in images of over 8 bits

# Generated from anydet.datasets.settings.DataSettings, without: synthetic download download_from
min_size: 800                   # detectors: the short side
max_size: null                  # the long side's limit; 5/3 of min_size
canvas: null                    # [height, width], for one canvas instead of several
image_size: 224                 # classifiers: the side
resize: pad                     # classifiers: pad keeps the whole image; or crop
tile: null                      # detectors: the side of tiles, for small objects
tile_scale: 1.0                 # the factor on an image before it is cut into tiles
tile_overlap: 0.2               # the share of a tile that the next one repeats
tile_whole_image: null          # a pass for large objects; by default if there are any
format: auto
root: null
train:
  annotations: null             # a file or a folder, or a list to join
  images: null                  # a folder, or one for each of the annotations
val:
  annotations: null             # a file or a folder, or a list to join
  images: null                  # a folder, or one for each of the annotations
test:
  annotations: null             # a file or a folder, or a list to join
  images: null                  # a folder, or one for each of the annotations
options: {}                     # for a user's own format
classes: null                   # a list of names, to train on those alone
class_map: null                 # {old:new}; may merge
val_fraction: 0.2               # held out when there is no validation split
split_seed: 0
group_by: null                  # a regex; files whose names give one match stay on one side
score_seen: false               # true scores images that the model has trained on, to overfit
train_on_prelabels: false       # true trains on pre-labels that nobody has checked
num_workers: null               # per device; by default chosen from the cores
max_dropped: 0.05               # the share of images or objects that may be unusable
exif: auto                      # apply or ignore, where labels cannot tell
box_format: null                # for COCO boxes of another kind
repair_boxes: true              # a box that disagrees with its mask becomes the mask's extent
crowd_as_objects: null          # true for tools that mark every brush mask as a crowd
encoding: null                  # of label files and of the names in a zip file, such as gbk
class_attribute: null           # the attribute, column or question that holds the class
mask_values: null               # of maps, where they cannot tell
separate_masks: null            # id maps: whether each connected shape is an object
bands: null                     # of a TIFF, from 1: red, green and blue; or one for grey
keypoint_sigmas: null           # of keypoint AP; one, or one a point
cache_images: false             # keep resized copies on disk
loader: torch                   # or rocal
