# @package _global_
accelerator: tpu
