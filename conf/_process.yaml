# Keys that train, evaluate and benchmark share.
seed: 0
ipex: false             # Intel's archived extension, for the CPU and XPUs
fixed_shapes: false     # no host reads and no data-dependent shapes, at some cost in speed
output_dir: null        # a new folder under outputs/ by default
tf32: null              # on a GPU, round float32 products to TF32; by default with bf16 and fp16
roi_align: gather       # or torchvision, whose kernel may be faster on a GPU
