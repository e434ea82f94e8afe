"""Train a detector, or fine-tune a refiner."""
