import pytest

import drqv2


def test_yaml_gives_what_the_flags_would(tmp_path):
    text = (
        "# Mine\r\nframes: 1e6\r\nagent:\r\n  name: drq\r\n  learning_rate: 3e-4\r\nlabel: no\r\n"
    )
    (file := tmp_path / "a.YML").write_text(text, "utf-8-sig")
    same = {"frames": 10**6, "agent": "drq", "agent.learning_rate": 3e-4, "label": "no"}
    assert drqv2.make_config(file=file) == drqv2.make_config(same)


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("seed: 1\nseed: 2", "on line 2, found duplicate key"),
        ("seed: [1", "on line 1"),
        ("a: &a [1]\nb: *a", "has an alias"),
        ("seed: !!python/object/apply:os.getpid []", "could not determine a constructor"),
        ("- seed", "not an object of settings"),
        ("lr: 1", "Did you mean agent.learning_rate"),
        ("1: 2", "Unknown setting '1'"),
    ],
)
def test_a_fault_is_named(text, said, tmp_path):
    (file := tmp_path / "a.yaml").write_text(text)
    with pytest.raises(drqv2.UserError, match=said):
        drqv2.make_config(file=file)


def test_a_date_is_text(tmp_path):
    (file := tmp_path / "a.yaml").write_text("label: 2024-01-01")
    assert drqv2.make_config(file=file).label == "2024-01-01"


def test_a_sweep_suggests_a_flag_before_it_starts_a_run(refused, tmp_path):
    for words in (["--grid=lr=1e-3,1e-4"], ["--grid=seed=1,2", "--lr=1e-3"]):
        assert "Did you mean --agent.learning_rate" in refused(
            "sweep", *words, f"--run_dir={tmp_path}"
        )
    tests = "--grid=eval_tasks=env.camera=1,env.color_shift=9"
    assert "at most 1" in refused("sweep", tests, f"--run_dir={tmp_path}")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("label: " + "[" * 50_000 + "]" * 50_000, "nested more than 32 deep"),
        ("%YAML 1.3\n---\nseed: 1", "a version of YAML"),
        ("env:\n  arguments:\n    noisy: no", "env.arguments.noisy is no"),
        ("env.arguments: {a: 1, more: [{lights: Off}]}", "env.arguments.more.lights is Off"),
    ],
    ids=["deep", "version", "no", "nested"],
)
def test_what_could_be_misread_is_refused(text, said, tmp_path):
    (file := tmp_path / "a.yaml").write_text(text)
    with pytest.raises(drqv2.UserError, match=said):
        drqv2.make_config(file=file)


def test_a_switch_of_a_task_is_true_false_or_quoted(refused, tmp_path):
    (file := tmp_path / "a.yaml").write_text('task: a:b\nenv.arguments: {on: false, land: "no"}')
    assert drqv2.make_config(file=file).env.arguments == {"on": False, "land": "no"}
    assert "Write true or false" in refused("train", "--task=a:b", "--env.arguments.noisy=no")
