"""The parts of a model's driver: its entry, its storage, its control flow and its calls."""
