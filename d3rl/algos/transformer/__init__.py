"""The Decision Transformer and its variants."""
