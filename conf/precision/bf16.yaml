# @package _global_
precision: bf16
