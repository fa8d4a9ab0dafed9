"""Neural networks: one network type, trained by the first paper's recipe or by the tuned trainer.

JAX is imported only by `paper` and `soap`, so a fitted network loads and predicts without it.
"""
