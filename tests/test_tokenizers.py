import math

import numpy as np
import pytest

from d3rl.tokenizers import FloatTokenizer, mu_law_decode, mu_law_encode


def test_equal_bins():
    tokenizer = FloatTokenizer(4, 0, 2, use_mu_law_encode=False, token_offset=10)
    values = np.array([[-np.inf, -1, 0, 0.49], [0.5, 1.9, 2, 99]])
    assert tokenizer(values).tolist() == [[10, 10, 10, 10], [11, 13, 13, 13]]
    assert tokenizer.decode(np.array([[10, 11], [12, 13]])).tolist() == [[0, 0.5], [1, 1.5]]


def test_mu_law():
    values, encoded = np.array([-5, 0, 1, 5]), [-1, 0, math.log(4) / math.log(16), 1]
    assert mu_law_encode(values, mu=3, basis=5) == pytest.approx(encoded)
    assert mu_law_decode(np.array(encoded), mu=3, basis=5) == pytest.approx(values)
    assert mu_law_encode(np.int8([-128]), mu=100, basis=128) == pytest.approx([-1])
    tokenizer = FloatTokenizer(4, mu=3, basis=5)  # its bins start at -5, -1, 0 and 1
    assert tokenizer(np.array([-1.1, -0.9, 0.9, 1.1])).tolist() == [0, 1, 2, 3]
    assert tokenizer.decode(np.arange(4)) == pytest.approx([-5, -1, 0, 1])


@pytest.mark.parametrize("use_mu_law_encode", [False, True])
def test_a_decoded_token_gives_that_token_again(use_mu_law_encode):
    tokenizer, tokens = FloatTokenizer(1000, use_mu_law_encode=use_mu_law_encode), np.arange(1000)
    np.testing.assert_array_equal(tokenizer(tokenizer.decode(tokens)), tokens)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: FloatTokenizer(0), "num_bins"),
        (lambda: FloatTokenizer(4, mu=0), "mu must"),
        (lambda: FloatTokenizer(4, 1, 1), "not below"),
        (lambda: FloatTokenizer(4, 1.7e9, 1.7e9 + 20, False), "float32"),
        (lambda: FloatTokenizer(4)(np.array([np.nan])), "NaN"),
        (lambda: FloatTokenizer(4, token_offset=2).decode(np.array([1])), "from 2 to 5, but got 1"),
        (lambda: FloatTokenizer(4).decode(np.array([4])), "got 4"),
        (lambda: FloatTokenizer(4).decode(np.array([0.5])), "got 0.5"),
    ],
)
def test_bad_input_is_refused(call, message):
    with pytest.raises(ValueError, match=message):
        call()
