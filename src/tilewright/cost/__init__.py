"""The cost model: every choice that the passes leave open, made from shapes and the target."""
