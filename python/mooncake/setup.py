"""Adds the .pth file, for which pyproject.toml has no setting."""

from setuptools import setup
from setuptools.command.build_py import build_py


class BuildWithPathFile(build_py):
    def run(self):
        super().run()
        if not self.editable_mode:
            self.copy_file("src/ferry_mooncake_finder.pth", self.build_lib)


setup(cmdclass={"build_py": BuildWithPathFile})
