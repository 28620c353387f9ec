"""`boxwright label`: which images to label next, and a model's predictions as their pre-labels."""
