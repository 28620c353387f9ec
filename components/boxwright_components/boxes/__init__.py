"""Box operations on tensors. A box is (x1, y1, x2, y2) unless its name says otherwise."""
