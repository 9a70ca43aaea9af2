defaults:
  - _help
  - _process
  - _recipe
  - _self_
  - experiment: null

steps: 20                       # that are timed
warmup_steps: 5
profile: false                  # also write a trace of three more steps
largest_batch_up_to: null       # such as 256: measure the largest batch that fits, up to this one
