"""Puts the `hmtt` command and the API's library into the wheel.

HMTT_BUILT names a folder in which cargo has built both already.
"""

import os
import subprocess
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

LIBRARY = "libhmtt_api.so"


class CargoHook(BuildHookInterface):  # type: ignore[type-arg]
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        built = os.environ.get("HMTT_BUILT")
        command = (Path(built) if built else self.build("hmtt", "release")) / "hmtt"
        library = (
            Path(built) if built else self.build("hmtt-api", "carried")
        ) / LIBRARY
        build_data["shared_scripts"][str(command)] = "hmtt"
        build_data["force_include"][str(library)] = f"hmtt/{LIBRARY}"
        build_data.update(pure_python=False, tag="py3-none-linux_x86_64")

    def build(self, package: str, profile: str) -> Path:
        target = Path(self.root, os.environ.get("CARGO_TARGET_DIR", "target"))
        flags = [
            f"--package={package}",
            f"--profile={profile}",
            f"--target-dir={target}",
        ]
        subprocess.run(
            ["cargo", "build", "--locked", *flags], cwd=self.root, check=True
        )
        return target / profile
