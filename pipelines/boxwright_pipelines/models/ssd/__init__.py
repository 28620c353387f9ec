"""The default detector: a small pretrained backbone, a light neck, and an anchor-free head."""
