defaults:
  - _help
  - _stored_data
  - accelerator: auto
  - _self_
  - precision: null

# Generated from anydet.workflows.predict.PredictJob, without: data accelerator
output_dir: null                # by default a new folder under outputs/
imports: []                     # modules that register models, parts, formats or datasets
checkpoint: null                # a checkpoint; except for export, also a model.onnx or .xml
onnx_provider: null             # cpu, cuda, tensorrt, migraphx, directml or coreml
max_detections: null            # these two replace the model's own
score_threshold: null
source: null                    # an image, a video, a folder, a glob, 0 or rtsp://...
watch_seconds: null             # for a camera; by default until Ctrl-C
precision: null                 # by default as validated for a checkpoint on a GPU, else fp32
openvino_device: null           # for a model.xml: CPU, GPU or NPU
classes: null                   # [NAME,...]; by default all
track: false                    # count each object of a video once
lines: null                     # [[x1,y1,x2,y2],...]: track, and count the crossings of these
frame_stride: 1                 # read every Nth frame of a video
pixel_size: null                # such as 0.2mm; adds sizes in that unit
pictures: true
picture_threshold: null         # by default, what is counted is drawn
labels_as: null                 # pre-labels: coco, yolo, labelme, cvat or label_studio
