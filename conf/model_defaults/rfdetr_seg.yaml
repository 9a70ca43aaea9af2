# @package _global_
defaults:
  - rfdetr
