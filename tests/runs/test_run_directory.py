import pytest
from etils import epath

from hmp_jax import UserError
from hmp_jax.runs.run_directory import validate_run_directory


@pytest.mark.parametrize("name", ["start.npz", "weights.npz", "results.json"])
def test_new_run_does_not_overwrite_a_file_of_no_run(tmp_path, name):
    (tmp_path / name).write_bytes(b"")
    with pytest.raises(UserError, match=f"contains {name} but no run.json"):
        validate_run_directory(epath.Path(tmp_path))
