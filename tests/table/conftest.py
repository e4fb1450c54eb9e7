import pytest

import loglin_pymc as ll


@pytest.fixture
def read(tmp_path):
    def read(content, name="table.csv", **keywords):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return ll.read_table(tmp_path / name, **keywords)

    return read
