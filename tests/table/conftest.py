import pytest

import loglin_pymc as ll
from loglin_pymc.errors import Refusal


@pytest.fixture
def read(tmp_path):
    def read(content, name="table.csv", **keywords):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return ll.read_table(tmp_path / name, **keywords)

    return read


@pytest.fixture
def advised():
    def advised(make, *data, **keywords):
        """The table of a user who takes the first hint of each refusal, and the keywords hinted."""
        taken = []
        for _ in range(5):
            try:
                return make(*data, **keywords), taken
            except Refusal as refusal:
                hint = refusal.hints[0]
                taken += hint.keywords
                keywords |= hint.keywords
                for replaced in ("across", "weights") if "counts" in hint.keywords else ():
                    assert keywords.pop(replaced, None) is None or f"{replaced}=" in str(refusal)
        raise AssertionError(f"The advice does not end: {taken}")

    return advised
