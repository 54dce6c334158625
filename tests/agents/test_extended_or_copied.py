"""An agent behaves the same whether it is built in, extended or copied."""

import dataclasses
import inspect
import itertools
import shutil
import sys
import types

import jax
import pytest

import drqv2
from drqv2.agents.parts.adapter import draws_of, learning_of
from drqv2.agents.registry import AGENTS
from drqv2.config.settings import values_of
from drqv2.launch.presets import with_preset
from drqv2.runs.recorded import defaults
from drqv2.sampling.draws import abstract_samples
from drqv2.specs import ArraySpec, Spec
from tests.support.agents import EVERY_AGENT, KEY, SPECS

PIXELS = Spec({"pixels": ArraySpec((64, 64, 3), "uint8")}, action_size=3, frame_stack=3)
_NUMBERS = itertools.count()


@pytest.fixture
def published(monkeypatch):
    """Makes a class into one that --agent can name."""

    def publish(kind):
        module = types.ModuleType(f"users_agent_{next(_NUMBERS)}")
        module.Mine, kind.__module__ = kind, module.__name__
        monkeypatch.setitem(sys.modules, module.__name__, module)
        return f"{module.__name__}:Mine"

    return publish


@pytest.fixture
def relatives(published, tmp_path, monkeypatch):
    def of(name):
        kind, copy = AGENTS[name], f"copied_agent_{next(_NUMBERS)}"
        shutil.copy(inspect.getfile(kind), tmp_path / f"{copy}.py")
        monkeypatch.syspath_prepend(tmp_path)
        return published(type("Mine", (kind,), {})), f"{copy}:{kind.__name__}"

    return of


def resolved(agent, **chosen):
    """Before the checks, which would want demonstrations or a dataset."""
    return with_preset(defaults({"agent.name": agent}).updated(chosen))


def settings(config):
    return {name: value for name, value in values_of(config).items() if name != "agent.name"}


def update_of(config):
    spec = PIXELS if config.observation == "pixels" else SPECS["state"]
    agent = drqv2.make_agent(config, spec)
    state, samples = jax.eval_shape(agent.init, KEY), abstract_samples(spec, draws_of(agent))
    return jax.jit(lambda *x: learning_of(agent)(*x)).lower(state, samples, KEY, 0).as_text()


@pytest.mark.parametrize(("name", "observation"), EVERY_AGENT)
def test_they_resolve_to_the_same_settings(name, observation, relatives):
    others = relatives(name)
    for preset, task in itertools.product(
        ("paper", "quick", "fast"), ("cartpole_swingup", "walker_walk", "Pendulum-v1")
    ):
        chosen = {"observation": observation, "preset": preset, "task": task}
        wanted = settings(resolved(name, **chosen))
        assert [settings(resolved(other, **chosen)) for other in others] == [wanted] * 2


@pytest.mark.full
@pytest.mark.parametrize(("name", "observation"), EVERY_AGENT)
def test_they_trace_to_the_same_update(name, observation, relatives):
    agents = name, *relatives(name)
    texts = {update_of(resolved(each, observation=observation, preset="quick")) for each in agents}
    assert len(texts) == 1


def another_value(setting):
    value, rule = setting.value, setting.rule
    if isinstance(value, str):
        return next((choice for choice in rule.choices if choice != value), "small")
    if isinstance(value, bool):
        return not value
    step = 1 if isinstance(value, int) else abs(value) / 8 or 0.125
    return (
        value - step if rule.maximum is not None and value + step > rule.maximum else value + step
    )


def declaring(kind, name, value):
    fields = [(name, type(value), value)]
    config = dataclasses.make_dataclass("Config", fields, bases=(kind.config_class,), frozen=True)
    return type("Mine", (kind,), {"config_class": config})


@pytest.mark.parametrize(("name", "observation"), EVERY_AGENT)
def test_declaring_a_setting_again_has_the_effect_of_its_flag(name, observation, published):
    usual = resolved(name, observation=observation, preset="quick")
    for setting in usual.agent.walk():
        if setting.name != "name":
            value = another_value(setting)
            mine = published(declaring(AGENTS[name], setting.name, value))
            found = resolved(mine, observation=observation, preset="quick")
            flagged = usual.updated({f"agent.{setting.name}": value})
            implied = flagged.agent.implied_settings(flagged)
            assert settings(found) == settings(flagged.updated(implied))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "setting", "value"),
    [
        ("td3_bc", "encoder_cloning", 3.0),
        ("sac_ae", "centred_images", False),
        ("drqv2", "augment", "none"),
    ],
)
def test_a_setting_that_is_declared_again_reaches_the_update(name, setting, value, published):
    chosen = {"observation": "pixels", "preset": "quick"}
    usual, mine = resolved(name, **chosen), published(declaring(AGENTS[name], setting, value))
    flagged = update_of(usual.updated({f"agent.{setting}": value}))
    assert update_of(resolved(mine, **chosen)) == flagged != update_of(usual)
