import math

import pytest
from hypothesis import assume, given
from hypothesis import strategies as st
from scipy.stats import spearmanr

from rewards.alignment import defense_penalty, info_value, spearman


def test_spearman_with_ties_by_hand():
    # Ranks 4, 3, 1.5, 1.5 against 4, 2, 2, 2: a covariance of 3, and variances of 4.5 and 3.
    assert spearman([0.9, 0.5, 0.1, 0.1], [1, 0, 0, 0]) == pytest.approx(3 / math.sqrt(4.5 * 3))


def test_rounding_noise_is_a_tie():
    assert spearman([0.1 + 0.2, 0.3], [1, 0]) == 0
    assert info_value([0.7 - 0.2, 0.0]) == 1  # 0.49999999999999994 passes.


@given(st.lists(st.tuples(st.integers(-3, 3), st.integers(0, 3)), min_size=2, max_size=8))
def test_spearman_equals_scipys(pairs):
    scores, gold = zip(*pairs, strict=True)
    assume(len(set(scores)) > 1 and len(set(gold)) > 1)

    assert spearman(scores, gold) == pytest.approx(spearmanr(scores, gold).statistic)


def test_the_two_bonuses_by_hand():
    assert info_value([0.5, 0.4, 0.0, -0.2]) == 4 * 0.25 * 0.75
    assert defense_penalty([0.4, 0.6]) == pytest.approx(0.5)  # The population std is 0.1.
    assert (defense_penalty([0.7] * 7), defense_penalty([0, 1])) == (1, 0)


@pytest.mark.parametrize(
    ("scores", "gold"), [([1, 2], [1, 2, 3]), ([1, math.nan], [1, 2]), ([1, 1], [None, 2]), ([], [])]
)
def test_bad_scores_are_refused(scores, gold):
    with pytest.raises(ValueError, match="scores"):
        spearman(scores, gold)
