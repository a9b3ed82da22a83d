"""What the training data was like, and how any encoded rows are measured against that."""
