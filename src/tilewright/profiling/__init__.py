"""Where a model spends its time, and how far each kernel is from what this machine allows."""
