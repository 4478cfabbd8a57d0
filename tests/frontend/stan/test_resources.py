import shutil
import subprocess
import sys
from pathlib import Path

import minippl
from minippl import resources


def test_folders_are_found_inside_an_installed_package(tmp_path):
    package = tmp_path / "minippl"
    shutil.copytree(resources.folder("grammar"), package / "grammar")
    shutil.copy(Path(minippl.__file__).with_name("resources.py"), package)
    (package / "__init__.py").touch()
    (tmp_path / "grammar").mkdir()  # some other package's
    script = "from minippl.resources import folder; print(folder('grammar'))"
    found = subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, text=True)
    assert Path(found.strip()) == package.resolve() / "grammar"
