"""Our detectors beside torchvision's, on any device. It needs only torch, torchvision and timm."""
