"""The accurate detector: a light head on frozen DINOv2 and DETR features."""
