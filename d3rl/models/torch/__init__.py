"""The networks themselves. Private attribute names are d3rlpy's: they are the keys in files."""

from d3rl.models.torch.encoders import Encoder, EncoderWithAction
from d3rl.models.torch.q_heads import QHead, QOutput

__all__ = ["Encoder", "EncoderWithAction", "QHead", "QOutput"]
