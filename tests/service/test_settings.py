from dataclasses import replace

import pytest

from cleanlane import WorkspaceError
from cleanlane.workspace.folder import open_workspace
from service.settings.loading import load_settings
from service.settings.routing import add_routing_table, beta_for, profiles_of


def settings_with(workspace, text, **environment):
    with (workspace / "cleanlane.toml").open("a") as file:
        file.write(text)
    return load_settings(open_workspace(workspace), environment=environment)


def test_tune_writes_a_beta_once_and_a_variable_overrides_it(own_workspace, stream):
    for _ in range(2):
        add_routing_table(own_workspace, stream)
    assert settings_with(own_workspace, "").routing.beta == beta_for(stream)
    assert settings_with(own_workspace, "", CLEANLANE_ROUTING_BETA="7").routing.beta == 7


def test_the_default_beta_keeps_thorough_ahead_of_a_lane_between_but_not_at_any_wait(stream):
    def beta(balanced_failure):
        figures = {"fast": (0.001, 0.45), "balanced": (0.004, balanced_failure), "thorough": (0.008, 0.2)}
        lanes = {name: replace(stream.lane("fast"), seconds_per_batch=s, failure=f) for name, (s, f) in figures.items()}
        return beta_for(replace(stream, lanes=lanes))

    # By hand: with handling, thorough takes 10 ms, and one more job at 70% busy costs 70.7 ms.
    assert beta(0.25) == pytest.approx((0.0707 - 0.006) / 0.05, rel=0.01)
    assert beta(0.202) == 1 / 0.25


def test_streams_are_planned_in_the_order_of_their_priority(two_streams):
    workspace = open_workspace(two_streams)
    order = {"CLEANLANE_ROUTING_DISCIPLINE": "non_preemptive", "CLEANLANE_ROUTING_PRIORITY": '["alarms"]'}
    assert [p.name for p in profiles_of(workspace, load_settings(workspace, environment=order))] == [
        "alarms",
        "readings",
    ]


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("[routing]\nbta = 1", 'routing.bta is not a known key. Did you mean "beta"'),
        ("[routng]\nbeta = 1", 'Did you mean "routing"'),
        ("[routing]\nbeta = -1", "routing.beta cannot be"),
        ('[routing]\ndispatch = "queues"\np = { fast = 1 }', "p fixes the shares"),
        ("[routing]\np = { fast = 0.5 }", "add up to 0.5"),
        ('[routing]\nlanes = ["fats"]', 'Did you mean "fast"'),
        ('[kafka.streams.reading]\ninput = "x"', 'Did you mean "readings"'),
    ],
)
def test_a_bad_setting_is_named(own_workspace, text, words):
    with pytest.raises(WorkspaceError, match=words):
        settings_with(own_workspace, f"\n{text}\n")
