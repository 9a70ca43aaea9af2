# Keys that train, evaluate and benchmark share.
seed: 0
ipex: false             # Intel's archived extension, for the CPU and XPUs
fixed_shapes: false     # no host reads and no data-dependent shapes, at some cost in speed
output_dir: null        # a new folder under outputs/ by default
