"""The networks themselves. Private attribute names are d3rlpy's: they are the keys in files."""

from d3rl.models.torch.encoders import Encoder, EncoderWithAction

__all__ = ["Encoder", "EncoderWithAction"]
