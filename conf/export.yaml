defaults:
  - _help
  - data: _unset                # the images to check and to calibrate on
  - _stored_data                # data.canvas and data.batch_size become the graph's shapes
  - _stored_splits
  - _self_

checkpoint: null
output_dir: null                # a new folder under outputs/ by default
format: onnx                    # or openvino
onnx_provider: null             # where the check runs: cpu, cuda, tensorrt, migraphx, directml or coreml
fixed_shapes: false             # run the mask head on every slot, for runtimes that need that
fp16: false                     # openvino: store the weights at half their size
int8: false
int8_max_drop: 0.02             # of AP or top-1; past it the export fails
calibration_images: 300
