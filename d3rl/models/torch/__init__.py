"""The torch modules that the factories and the builder make.

Private attributes keep d3rlpy's names, because those names are the keys of the weights in files.
"""

from d3rl.models.torch.encoders import Encoder, EncoderWithAction
from d3rl.models.torch.q_heads import QHead, QOutput

__all__ = ["Encoder", "EncoderWithAction", "QHead", "QOutput"]
