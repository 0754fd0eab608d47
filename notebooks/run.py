"""Executes the notebooks. With --write, also keeps their outputs."""

import argparse
import time
from pathlib import Path

import nbclient
import nbformat

FOLDER = Path(__file__).resolve().parent


def execute(path: Path) -> nbformat.NotebookNode:
    notebook = nbformat.read(path, as_version=4)
    nbclient.execute(notebook, FOLDER, timeout=180, record_timing=False, coalesce_streams=True)
    cells = [cell for cell in notebook.cells if cell.cell_type == "code"]
    # What pip and TensorFlow's log say describes the machine, not the example.
    cells[0].outputs = []
    for cell in cells:
        cell.outputs = [output for output in cell.outputs if output.get("name") != "stderr"]
    notebook.metadata = {"kernelspec": notebook.metadata.kernelspec}
    return notebook


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("notebooks", nargs="*", type=Path, default=sorted(FOLDER.glob("*.ipynb")))
    parser.add_argument("--write", action="store_true")
    options = parser.parse_args()
    for path in options.notebooks:
        start = time.perf_counter()
        notebook = execute(path)
        print(f"{path.name} ran in {time.perf_counter() - start:.0f} s", flush=True)
        if options.write:
            nbformat.write(notebook, path)


if __name__ == "__main__":
    main()
