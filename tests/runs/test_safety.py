"""No code from a sent run, no secret in what is shared, and no motion that was not asked for."""

import json
import shutil
import sys

import pytest

import drqv2 as package
from drqv2.runs import trust
from drqv2.system import processes, secrets
from tests.support.runs import (
    TINY_STATES,
    contents,
    flags,
    frames_of,
    scores,
    table,
    train_on_states,
)
from tests.support.small_tasks import Noting

SMALL = "tests.support.small_tasks"
MARKING = 'open("ran", "w").close()\nfrom drqv2.agents import SAC\n'


@pytest.fixture
def stranger(tmp_path, monkeypatch):
    """Gives a function that makes this a user who has trained nothing yet."""

    def become():
        shutil.rmtree(tmp_path / "state", ignore_errors=True)
        trust._trusted.clear()
        processes.for_children.clear()

    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    become()
    yield become
    for name in [name for name in sys.modules if name.partition(".")[0] in ("sent", "mine")]:
        del sys.modules[name]


@pytest.fixture(scope="module")
def plain(tmp_path_factory):
    return train_on_states(tmp_path_factory.mktemp("plain"), "counting", {"frames": 40})


def sent(plain, tmp_path, changes):
    run = shutil.copytree(plain, tmp_path / "sent")
    changes = {"renderer": "gl"} | changes
    config = json.loads((run / "config.json").read_text())
    for name, value in changes.items():
        group, _, leaf = name.rpartition(".")
        (config[group] if group else config)[leaf] = value
    (run / "config.json").write_text(json.dumps(config))
    for file in ("sent/__init__.py", "sent/extra.py"):
        (tmp_path / file).write_text(MARKING)
    return run


USES = [
    "evaluate --run_dir=sent",
    "export --run_dir=sent --output=p.mlir",
    "video --run_dir=sent --output=v.gif",
    "train --run_dir=sent --frames=80",
    "train --config=sent/config.json --run_dir=new",
    "train --task=counting --agent=sac --preset=quick --init_from=sent --run_dir=new",
]


def test_a_sent_agent_runs_only_once_it_is_trusted(plain, stranger, drqv2, refused, tmp_path):
    sent(plain, tmp_path, {"agent.name": "sent.extra:SAC"})
    for use in USES:
        assert "`drqv2 trust sent`" in refused(*use.split())
    for load in (package.load_policy, package.load_agent):
        with pytest.raises(package.UserError, match="drqv2 trust"):
            load("sent")
    drqv2("doctor", "--run_dir=sent")
    drqv2("plot", "sent")
    assert "sent/extra.py" in drqv2("trust", "sent")[1] and not (tmp_path / "ran").exists()
    trust._trusted.clear()
    assert drqv2("evaluate", "--run_dir=sent")[0] == 0 and (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("changes", "command"),
    [
        ({"task": "numpy:save", "env.arguments": {"file": "ran", "arr": 1}}, "evaluate"),
        ({"task": f"{SMALL}:Box"}, "evaluate"),  # A name that a file of the user's only imports.
        ({"task": "Pendulum-v1", "env.python": "sent/extra.py"}, "evaluate"),
        ({"eval_tasks": "sent.extra:SAC"}, "train"),
        ({"distributed.address": "127.0.0.1:9", "distributed.actors": 1}, "train"),
    ],
)
def test_nor_does_anything_else_that_it_names(changes, command, plain, stranger, refused, tmp_path):
    sent(plain, tmp_path, changes)
    assert "drqv2 trust" in refused(command, "--run_dir=sent")
    package.load_policy("sent")  # Acting needs none of it.
    assert not list(tmp_path.glob("ran*"))


def test_own_runs_open_unasked_but_not_a_project_that_was_sent(stranger, drqv2, refused, tmp_path):
    source = f"from {SMALL} import Point\nclass Mine(Point): pass\n"
    (tmp_path / "mine.py").write_text(source)
    train_on_states("runs/a", "mine:Mine", {"frames": 40})
    (tmp_path / "mine.py").write_text(source + "# Edited.\n")
    assert drqv2("evaluate", "--run_dir=runs/a")[0] == 0
    stranger()
    assert "drqv2 trust" in refused("evaluate", "--run_dir=runs/a")
    assert drqv2("evaluate", "--run_dir=runs/a", "--task=mine:Mine")[0] == 0
    (tmp_path / "mine.py").write_text(source)
    assert "drqv2 trust" in refused("evaluate", "--run_dir=runs/a")


def test_a_secret_reaches_the_task_and_nothing_else(stranger, drqv2, refused, tmp_path):
    token = "--env.arguments.api_token="
    train = "train", *flags(TINY_STATES), f"--task={SMALL}:Guarded", "--run_dir=shared/run"
    sweep = "sweep", *train[1:-1], "--run_dir=s", "--grid=seed=1", "--print"
    said = [
        drqv2(*train, f"{token}FIRST-SECRET", "--eval_tasks=env.arguments.api_token=SECOND-SECRET"),
        drqv2("train", "--run_dir=shared/run", "--frames=130", f"{token}SECOND-SECRET"),
        drqv2("evaluate", "--run_dir=shared/run", "--record=shared/data"),
        drqv2("dataset", "info", "shared/data"),
        drqv2("plot", "shared"),
        drqv2(*sweep, f"{token}FIRST-SECRET", "--eval_tasks=env.arguments.api_token=SECOND-SECRET"),
        drqv2(*sweep, token[:-1], "FIRST-SECRET"),
    ]
    assert [status for status, *_ in said] == [0] * len(said), said
    said.append(refused(*train[:-1], f"{token}WRONG-SECRET"))
    assert "is not valid" in said[-1] and "-SECRET" not in str(said)
    assert "episode_reward/api_token_secret" in table(tmp_path / "shared/run", "eval")[0]
    stored = contents(tmp_path / "shared")
    assert not [path for path in stored if b"-SECRET" in stored[path]]
    stranger()
    drqv2("trust", "shared/run")
    assert f"Give it again, as in {token}" in refused("evaluate", "--run_dir=shared/run")
    assert drqv2("evaluate", "--run_dir=shared/run", f"{token}FIRST-SECRET")[0] == 0


@pytest.mark.parametrize(
    ("name", "value", "is_secret"),
    [
        *((name, "x", True) for name in ("token", "apiKey", "HF_TOKEN", "db_password", "auth")),
        *((name, "x", True) for name in ("APIToken", "wandb_key", "secret_key", "auth_header")),
        ("credentials", {"user": "a", "key": "x"}, True),
        ("tokens", ["x"], True),
        ("password", 123456, True),
        ("server", "https://ghp_x@host/1", True),
        ("server", "host=db password=x", True),
        ("server", "rtsp://admin:hunter2@camera/1", True),
        ("server", "https://lab/api?access_token=x", True),
        *((name, "x", False) for name in ("key", "author", "tokenizer", "token_file", "bypass")),
        *((name, 2048, False) for name in ("token", "token_dim", "max_tokens")),
        ("secret_door", "left", False),
        ("server", "ssh://git@host/1", False),
        ("server", "http://camera:8000/1", False),
    ],
)
def test_which_arguments_are_secrets(name, value, is_secret, stranger):
    given = {"nested": [{name: value}]}
    assert (secrets.hidden(given) != given) == (secrets.sealed(given) != given) == is_secret
    marked = secrets.sealed(given)
    assert secrets.revealed(marked) == given and secrets.sealed(marked) == marked
    assert secrets.hidden(marked) == secrets.hidden(given)


def test_only_the_password_of_an_address_is_kept_back(stranger):
    given = {"a": "postgres://me:AAA@db/x?token=BBB&n=1", "b": "host=db password=CCC port=1"}
    assert secrets.hidden(given) == {
        "a": "postgres://me:<secret>@db/x?token=<secret>&n=1",
        "b": "host=db password=<secret> port=1",
    }
    with pytest.raises(package.UserError, match=r"arguments\.a=VALUE --env\.arguments\.b=VALUE"):
        secrets.revealed(secrets.hidden(given))


def test_doctor_moves_a_users_task_only_if_asked(drqv2):
    Noting.calls.clear()
    assert "add --play" in drqv2("doctor", f"--task={SMALL}:Noting", "--agent=sac")[1]
    assert Noting.calls == ["reset"]
    drqv2("doctor", f"--task={SMALL}:Noting", "--agent=sac", "--play")
    assert Noting.calls.count("step") == 5


def test_a_callbacks_own_error_comes_once_the_run_is_saved(tmp_path):
    def failing(event):
        if event.frame >= 65:
            (tmp_path / "notes/missing.txt").read_text()

    settings = TINY_STATES | {"task": f"{SMALL}:Point", "env.replay_on_resume": True}
    config = package.make_config(settings | {"run_dir": tmp_path / "a"})
    with pytest.raises(FileNotFoundError, match=r"missing\.txt"):
        package.train(config, [failing])
    assert frames_of(tmp_path / "a", "state")[-1] == 65
    whole = package.train(package.make_config(settings | {"run_dir": tmp_path / "b"}))
    assert scores(package.train(config)) == scores(whole)
