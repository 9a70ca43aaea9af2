# @package _global_
accelerator: cpu
