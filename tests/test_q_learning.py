import numpy as np
import pytest

from keras_qlr import Rule, RulePolicy
from keras_qlr.learning.experience import Advantages, Explorer, advantages
from keras_qlr.learning.leaderboard import Leaderboard
from keras_qlr.learning.q_learning import Transitions, action_values, lambda_returns
from keras_qlr.learning.runs import Runs, log_loss, regrets
from keras_qlr.learning.settings_search import SettingsSearch, Variations
from keras_qlr.learning.table_fit import fit_table
from keras_qlr.observation.signals import SIGNALS
from keras_qlr.policy.actions import ACTIONS, FACTORS, UNDOES
from keras_qlr.policy.chooser import Chooser


@pytest.mark.parametrize(
    ("trace_decay", "explored", "expected"),
    [
        (0, [0, 0, 0], [21, 32, 4]),
        (1, [0, 0, 0], [7, 6, 4]),
        (0.5, [0, 0, 0], [20.5, 19, 4]),
        (1, [0, 0, 1], [33, 32, 4]),
    ],
)
def test_returns_worked_by_hand(trace_decay, explored, expected):
    steps = Transitions(None, np.array([1, 2, 4]), np.array(explored, bool), np.array([2, 1, 0]))
    assert lambda_returns(steps, np.array([10, 20, 30]), trace_decay).tolist() == expected


@pytest.mark.parametrize("trace_decay", [0, 0.9])
def test_it_learns_the_optimal_values_of_a_small_mdp(trace_decay):
    """In each of three states, take a sure prize and stop, or pay 1 to go on. The end pays 5."""
    rewards = np.array([[1, -1], [2, -1], [0.5, 5]])
    optimal = np.array([[1, 3], [2, 4], [0.5, 5]])
    rng, values = np.random.default_rng(0), np.zeros((3, 2))
    for _ in range(4):
        rows = []
        for _ in range(3000):
            run = []
            for state in range(3):
                explores = rng.random() < 0.4
                action = values[state].argmax() ^ explores
                run.append((state, action, explores))
                if action == 0:
                    break
            rows += [(*step, len(run) - 1 - i) for i, step in enumerate(run)]
        state, action, explored, left = np.array(rows).T
        reward = rewards[state, action] + rng.normal(0, 0.3, len(rows))
        steps = Transitions(state[:, None], reward, explored > 0, left)
        returns, _ = action_values(steps, trace_decay)
        for pair in np.ndindex(3, 2):
            values[pair] = returns[(state == pair[0]) & (action == pair[1])].mean()
    np.testing.assert_allclose(values, optimal, atol=0.06)


def test_a_table_recovers_the_best_actions_from_noisy_advantages():
    rng, count, speed = np.random.default_rng(0), 8000, list(SIGNALS).index("speed")
    signals = rng.random((count, len(SIGNALS)))
    best = np.where(signals[:, speed] < 0.5, np.log(3), np.log(0.3))
    action = rng.integers(1, len(ACTIONS), count)
    advantage = 0.15 * (best**2 - (np.log(FACTORS[action]) - best) ** 2) - 0.1 * UNDOES[action]
    samples = Advantages(
        signals, action, np.zeros(count, int), advantage + rng.normal(0, 0.1, count)
    )
    chosen = Chooser([fit_table(samples, RulePolicy(()), list(SIGNALS))]).choose(signals)[1]
    assert np.mean(np.isclose(np.log(FACTORS[chosen]), best) & ~UNDOES[chosen]) > 0.9


def test_scores_are_logs_of_floored_and_capped_losses():
    scores = log_loss(np.array([0.45, 0, 7, np.nan, -1, -2]), guess_loss=1)
    assert np.exp(scores[:4]) == pytest.approx([0.46, 0.01, 1.21, 1.21])
    assert scores[5] < scores[4] < scores[1]


def test_a_lucky_start_does_not_keep_the_lead():
    start, lucky, sound = (RulePolicy([Rule({"steps": (n, None)}, "x3")]) for n in range(3))
    leaderboard = Leaderboard(start)
    leaderboard.enter([lucky])
    leaderboard.record(np.array([[0, -5.0]]))
    leaderboard.enter([sound])
    leaderboard.record(np.array([[0, 0.1, -0.1]] * 4))
    assert leaderboard.best == sound
    assert leaderboard.ratio(sound) == pytest.approx(np.exp(-0.1))


def test_exploration_spares_the_first_run_and_never_repeats_the_greedy_action():
    runs, policy = 20_000, RulePolicy([Rule({}, "x3")])
    explorer, signals = (
        Explorer(policy, 35, np.random.default_rng(0)),
        np.zeros((runs, len(SIGNALS))),
    )
    early = explorer.choose(signals)[1]
    signals[:, list(SIGNALS).index("progress")] = 1
    late = explorer.choose(signals)[1]
    greedy = ACTIONS.index("x3")
    assert [np.mean(part != greedy) for part in (early, late)] == pytest.approx(
        [0.14, 0.04], abs=0.01
    )
    assert set(early) == set(range(len(ACTIONS)))
    eager = Explorer(policy, 1, np.random.default_rng(0))
    assert {eager.choose(signals[:2])[1][0] for _ in range(100)} == {greedy}


def test_an_advantage_is_the_fall_in_final_regret_that_its_action_brought():
    worth = np.linspace(0, -0.4, len(ACTIONS))  # Keeping is greedy, and is worth 0.
    rng, populations = np.random.default_rng(0), []
    for level in rng.normal(size=150):  # Tasks differ far more than actions do.
        action = np.zeros((3, 8), int)
        action[2, 1:] = rng.integers(len(ACTIONS), size=7)
        blank = np.zeros((3, 8, len(SIGNALS)))
        score, hidden = level - worth[action[2]], np.full((3, 8, 3), level)
        blank[..., 0] = np.arange(3)[:, None]
        populations.append(Runs(score, blank, 0 * action, action, action >= 0, hidden))
    found = advantages(populations, RulePolicy(()), trace_decay=0.9)
    assert len(found.action) > 200 and found.action.all() and not found.greedy.any()
    assert found.advantage == pytest.approx(-regrets(-worth)[found.action], abs=0.01)


def test_a_ruined_run_counts_for_more_than_its_gap():
    assert regrets(np.array([3, 3.1, 4])) == pytest.approx([0, 0.1, 1.8])


def test_a_table_keeps_the_rate_where_its_samples_are_only_noise():
    rng, count = np.random.default_rng(0), 3000
    signals, action = rng.random((count, len(SIGNALS))), rng.integers(1, len(ACTIONS), count)
    samples = Advantages(signals, action, 0 * action, rng.normal(0, 0.3, count))
    chosen = Chooser([fit_table(samples, RulePolicy(()), list(SIGNALS))]).choose(signals)[1]
    assert np.mean(chosen == ACTIONS.index("keep")) > 0.9


def test_the_settings_search_moves_what_matters_and_leaves_the_rest():
    start, rng = RulePolicy(()).settings, np.random.default_rng(0)
    search, best = SettingsSearch(start), 3 * start["opening.fresh"]

    def task():
        deviations = search.ask(8, rng)
        speeds = np.array([search.settings(d)["opening.fresh"] for d in deviations])
        return Variations(deviations, 0.2 * np.log(speeds / best) ** 2 + rng.normal(0, 0.1, 8))

    for _ in range(6):
        search.tell([task() for _ in range(400)], rng)
    found = search.settings()
    assert found.pop("opening.fresh") == pytest.approx(best, rel=0.15)
    assert found == pytest.approx({name: start[name] for name in found}, rel=0.3)
