import pytest
from conftest import ROOT


@pytest.mark.slow
def test_tour_notebook_executes(tmp_path, monkeypatch):
    monkeypatch.delenv("JAX_DISABLE_MOST_OPTIMIZATIONS")
    import nbclient
    import nbformat

    notebook = nbformat.read(ROOT / "notebooks/tour.ipynb", 4)
    notebook.cells.insert(
        0, nbformat.v4.new_code_cell(f"import sys; sys.path.insert(0, {str(ROOT)!r})")
    )
    nbclient.execute(notebook, cwd=tmp_path)
    assert "zero_velocity" in str(notebook.cells[-1].outputs)
