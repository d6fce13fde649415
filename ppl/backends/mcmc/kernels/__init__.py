"""The compiled steps. They know nothing of the IR."""
