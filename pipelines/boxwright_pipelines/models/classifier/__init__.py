"""The default classifier: a pretrained timm backbone under a new output layer."""
