"""JAX functions. Their results are compared with those of XLA."""
