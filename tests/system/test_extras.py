import pytest

from drqv2.errors import UserError
from drqv2.system.extras import needed


@pytest.mark.parametrize(
    ("source", "said"),
    [
        ("import a_missing_part", "needs a_missing_part, which is in the extra `some`"),
        ("from os import a_missing_name", "installed but fails to load: .*a_missing_name"),
    ],
)
def test_a_missing_extra_is_told_from_a_broken_one(source, said, tmp_path, monkeypatch):
    (tmp_path / "an_extra.py").write_text(source)
    monkeypatch.syspath_prepend(tmp_path)
    with pytest.raises(UserError, match=said):
        needed("an_extra", "This", "some")
