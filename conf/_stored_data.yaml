# For commands that start from a trained model: null means as in its training.
data:
  min_size: null
  max_size: null
  canvas: null
  image_size: null
  resize: null
  pixel_range: null
  batch_size: null
