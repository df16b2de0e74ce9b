"""The pretrained models, one directory per experiment."""
