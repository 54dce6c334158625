from drqv2.reporting import progress


def test_the_bar_fits_80_columns_and_its_estimate_leaves_the_start_out(monkeypatch, capsys):
    now, bar = [0.0], progress.ProgressBar()
    monkeypatch.setattr(progress.time, "monotonic", lambda: now[0])
    bar.open(0, 30_100_000)
    now[0] = 500  # Compiling, and the first evaluation.
    bar.advance_to(4000, steady=True)
    now[0] = 510
    bar.advance_to(5000, steady=True)
    for name, value in {"FPS": 12345.6, "eval": -1234.5, "train": -123.45}.items():
        bar.show(name, value)
    bar.close()
    line = capsys.readouterr().err.strip().splitlines()[-1]
    assert "84 h left" in line and len(line) <= 80, line
