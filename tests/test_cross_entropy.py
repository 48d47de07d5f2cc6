import numpy as np
import pytest

from keras_qlr import Rule, RulePolicy
from keras_qlr.learning.cross_entropy import CrossEntropy, Sample
from keras_qlr.learning.pools import random_pool
from keras_qlr.learning.rule_search import RuleSearch, changed_settings, prune
from keras_qlr.learning.settings_search import own_spreads
from keras_qlr.observation.profile import Profile


def test_one_update_worked_by_hand():
    optimiser = CrossEntropy([0.5], [np.ones(2)], elite_fraction=0.5, smoothing=0.6, decay=0.98)
    sample = Sample(np.array([[0], [1], [0], [1]], bool), np.array([[0], [1], [0], [0]]))
    scores = np.array([np.nan, 1, 3, 2])
    assert optimiser.tell(sample, scores).tolist() == [1, 3]
    assert optimiser.bits == pytest.approx([0.98 * 0.8])
    assert optimiser.choices[0] == pytest.approx([0.5, 0.5])


def test_a_generation_of_nan_changes_nothing():
    optimiser = CrossEntropy([0.5, 0.5])
    optimiser.tell(optimiser.ask(10, np.random.default_rng(0)), np.full(10, np.nan))
    assert optimiser.bits.tolist() == [0.5, 0.5]


@pytest.mark.parametrize("noise", [0, 1])
@pytest.mark.parametrize("bits", [10, 100])
def test_it_recovers_a_hidden_vector(bits, noise):
    rng = np.random.default_rng(0)
    hidden = rng.random(bits) < 0.5
    optimiser = CrossEntropy(np.full(bits, 0.5))
    for _ in range(30):
        sample = optimiser.ask(600, rng)
        optimiser.tell(sample, -(sample.bits == hidden).sum(axis=1) + rng.normal(0, noise, 600))
    assert ((optimiser.bits > 0.5) == hidden).all()


def test_a_percentage_for_a_fraction_is_refused():
    with pytest.raises(ValueError, match="elite_fraction must be above 0 and at most 1, got 20"):
        CrossEntropy(elite_fraction=20)


def test_rule_search_finds_the_one_rule_that_helps():
    rng = np.random.default_rng(0)
    pool = random_pool(rng, 30)
    search = RuleSearch(pool, RulePolicy(()))
    for _ in range(15):
        asked = search.ask(200, rng)
        search.tell(np.array([0.1 * len(p.rules) - (pool[7] in p.rules) for p in asked]))
    assert search.likeliest().rules == (pool[7],)


def test_pruning_keeps_one_of_two_rules_that_stand_in_for_each_other():
    a, b, idle, harmful = (Rule({"steps": (n, None)}, "x3") for n in range(4))

    def score(policies):
        return np.array([(harmful in p.rules) - (a in p.rules or b in p.rules) for p in policies])

    assert prune(RulePolicy([a, idle, b, harmful]), score).rules in [(a,), (b,)]


def test_rule_search_finds_the_best_opening_and_pruning_resets_the_other_settings():
    rng, start = np.random.default_rng(0), RulePolicy(())
    search = RuleSearch(random_pool(rng, 5), start, spreads=own_spreads(Profile()))

    def score(policies):
        return np.log([p.settings["opening.fresh"] / 4 for p in policies]) ** 2

    for _ in range(6):
        search.tell(score(search.ask(40, rng)))
    found = prune(search.likeliest(), score, start.settings)
    assert found.settings["opening.fresh"] == pytest.approx(4, rel=0.15)
    assert changed_settings(found, start.settings) == ["opening.fresh"]
