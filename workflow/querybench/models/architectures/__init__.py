"""The networks that pytorchcv, timm and torchvision lack, with their checkpoints' key names."""
