# For commands that start from a trained model: null means as in its training.
data:
  min_size: null
  max_size: null
  canvas: null
  image_size: null
  resize: null
  tile: null  # 0 runs a tiled model on whole images
  tile_scale: null
  tile_overlap: null
  tile_whole_image: null
  pixel_range: null
  bands: null
  keypoint_sigmas: null
  batch_size: null
