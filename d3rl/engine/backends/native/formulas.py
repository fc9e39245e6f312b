"""torch's elementwise operations as C++, in terms of the names of their arguments.

An argument that a formula leaves out must have its default, or the operation is left to torch.
``prelude.h`` has the functions that they call. ``T`` is the type in which a formula is computed.
"""

RELU, RELU_BACKWARD = "maximum(self, T(0))", "where(self <= threshold, T(0), grad_output)"

_NORMAL_CDF = "(1 + erf(self * T(M_SQRT1_2))) / 2"
_NORMAL_PDF = "exp(-self * self / 2) * T(M_2_SQRTPI * M_SQRT1_2 / 2)"
_FUNCTIONS = ("abs", "cos", "exp", "expm1", "log", "log1p", "sigmoid", "sin", "sqrt", "tanh")
_OPERATORS = {
    **{"eq": "==", "ne": "!=", "lt": "<", "le": "<=", "gt": ">", "ge": ">="},
    **{"mul": "*", "div": "/", "bitwise_and": "&", "bitwise_or": "|"},
}

FORMULAS = {
    **{name: f"{name}(self)" for name in _FUNCTIONS},
    **{name: f"self {sign} other" for name, sign in _OPERATORS.items()},
    **dict.fromkeys(("zero", "zeros", "zeros_like", "new_zeros"), "0"),
    **dict.fromkeys(("ones", "ones_like", "new_ones"), "1"),
    **dict.fromkeys(("full", "full_like", "new_full"), "fill_value"),
    **dict.fromkeys(("clone", "_to_copy"), "self"),
    "copy": "src",
    "fill": "value",
    "scalar_tensor": "s",
    # Arithmetic
    "add": "self + alpha * other",
    "sub": "self - alpha * other",
    "rsub": "other - alpha * self",
    "neg": "-self",
    "reciprocal": "1 / self",
    "rsqrt": "1 / sqrt(self)",
    "sgn": "(self > 0) - (self < 0)",
    # As in torch, this gives exactly ``self`` for the weight 0, and ``end`` for 1.
    "lerp": "where(weight < T(0.5), self, end) + (end - self) * (weight - (weight >= T(0.5)))",
    # Choices
    "maximum": "maximum(self, other)",
    "minimum": "minimum(self, other)",
    "clamp_min": "maximum(self, min)",
    "clamp_max": "minimum(self, max)",
    "where": "where(condition, self, other)",
    "hardshrink": "where(abs(self) <= lambd, T(0), self)",
    "masked_fill": "where(mask, value, self)",
    "logical_and": "(self != 0) & (other != 0)",
    "logical_or": "(self != 0) | (other != 0)",
    "logical_not": "self == 0",
    # Activations
    "relu": RELU,
    "threshold_backward": RELU_BACKWARD,
    "tanh_backward": "grad_output * (1 - output * output)",
    "sigmoid_backward": "grad_output * output * (1 - output)",
    "softplus": "maximum(self, T(0)) + log1p(exp(-abs(self)))",
    "softplus_backward": "grad_output * maximum(sigmoid(self * beta), T(self * beta > threshold))",
    "silu": "self * sigmoid(self)",
    "silu_backward": "grad_output * sigmoid(self) * (1 + self * (1 - sigmoid(self)))",
    "gelu": f"self * {_NORMAL_CDF}",
    "gelu_backward": f"grad_output * ({_NORMAL_CDF} + self * {_NORMAL_PDF})",
}
