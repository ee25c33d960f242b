"""The training data of the bundled models, and the commands that rebuild them."""
