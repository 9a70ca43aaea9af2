defaults:
  - _help
  - _stored_data
  - accelerator: auto
  - precision: fp32
  - _self_

checkpoint: null                # a checkpoint, a model.onnx or a model.xml
source: null                    # an image, a folder or a glob
output_dir: null                # a new folder under outputs/ by default
onnx_provider: null             # for a model.onnx: cpu, cuda, tensorrt, migraphx, directml or coreml
openvino_device: null           # for a model.xml: CPU, GPU or NPU
pictures: true
picture_threshold: 0.3          # the lowest score that is drawn
