"""A ResNet-18 classifier, trained from nothing."""
