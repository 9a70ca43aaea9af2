defaults:
  - _help
  - _recipe
  - _self_
  - optional model_defaults: ${model}
  - experiment: null

# Generated from anydet.config.schema.BenchmarkJob, only: output_dir imports seed ipex fixed_shapes tf32
#   trainer.devices trainer.num_nodes trainer.gradient_clip_val ema_decay augment finetune ddp
#   compile capture model_name steps warmup_steps profile largest_batch_up_to
output_dir: null                # by default a new folder under outputs/
imports: []                     # modules that register models, parts, formats or datasets
seed: 0
ipex: false                     # Intel's archived extension, for the CPU and XPUs
fixed_shapes: false             # no host reads and no data-dependent shapes, at some cost in speed
tf32: null                      # round a GPU's float32 products; by default with bf16 and fp16
trainer:                        # Lightning's names; its other arguments work too
  devices: 1
  num_nodes: 1
  gradient_clip_val: 10.0
model_name: null                # the choice of model=, which is filled in for the header
ema_decay: null                 # such as 0.999, to keep averaged weights
compile: false                  # run training steps through torch.compile
capture: auto                   # replay the training step as a device graph
augment:
  hflip: 0.5                    # a probability
  vflip: 0.0
  color_jitter: 0.0             # a strength, such as 0.3
  scales: [0.8, 0.9, 1.0]       # detectors: factors on min_size, one per batch
  scale_jitter: null            # detectors: [low, high] factors, then a crop
  rot90: 0.0                    # detectors: the probability of a quarter turn
  mosaic: 0.0                   # detectors: the probability of joining crops of four images
  mosaic_until: 0.85            # the fraction of the run at which mosaics stop
  repeat_rare: 0.0              # repeats the classes that are in a lower share of images
  trivial_augment: true         # classifiers, like the next three
  erasing: 0.1
  mixup: 0.0
  cutmix: 0.0
  transforms: []                # torchvision v2 transforms, each with _target_
finetune:
  train: auto                   # or a number of stages
  backbone_lr_factor: 1.0
  unfreeze_at: null             # the fraction of the run from which all trains
  borrow: null                  # [[class,the weights' class]]; or found
ddp: {}                         # such as ddp.find_unused_parameters=true
steps: 20                       # that are timed
warmup_steps: 5
profile: false                  # also write a trace of three more steps
largest_batch_up_to: null       # such as 256, to find the largest that fits
