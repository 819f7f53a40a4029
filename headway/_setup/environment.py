"""Where things are: the `HEADWAY_…` variables."""

import os
from pathlib import Path
from typing import Literal

from pydantic import NonNegativeFloat, PositiveInt, SecretStr, ValidationError
from pydantic_settings import BaseSettings, SettingsConfigDict

from headway._types.errors import InvalidInput

GRACE_SECONDS = 30


class Environment(BaseSettings):
    model_config = SettingsConfigDict(env_prefix="HEADWAY_", env_ignore_empty=True, frozen=True)

    home: Path | None = None
    store: str | None = None
    task_queue: str | None = None
    temporal_bin: str | None = None
    concurrency: PositiveInt = 200
    grace_seconds: NonNegativeFloat = GRACE_SECONDS
    log_format: Literal["console", "json"] = "console"
    log_level: Literal["debug", "info", "warning", "error"] | None = None
    metrics_address: str | None = None
    serve_token: SecretStr | None = None
    temporal_ui: str | None = None

    def home_beside(self, folder: Path) -> Path:
        return Path(os.path.expanduser(self.home or folder / ".headway")).resolve()

    def store_url(self, folder: Path) -> str:
        return self.store or f"sqlite:///{self.home_beside(folder) / 'store.db'}"


def make_home(home: Path) -> None:
    """Creates the home folder. If it is headway's alone, git is told to ignore it, since it holds conversations."""
    ours = home.name == ".headway" or not home.is_dir() or not any(home.iterdir())
    home.mkdir(parents=True, exist_ok=True, mode=0o700)
    if ours and not (home / ".gitignore").exists():
        (home / ".gitignore").write_text("*\n")


def read(**overrides: object) -> Environment:
    try:
        return Environment(**{name: value for name, value in overrides.items() if value is not None})  # type: ignore[arg-type]
    except ValidationError as error:
        problem = error.errors()[0]
        raise InvalidInput(f"HEADWAY_{str(problem['loc'][0]).upper()}: {problem['msg']}") from None
