"""The hint for a command that finds nothing because it was run outside the project."""

from headway._cli.output import note
from headway._setup.project import Project


def hint_at_the_folder(project: Project) -> None:
    """Asks whether the folder is right, if it defines no agent and the command used this folder's embedded server."""
    from headway._client.connect import client_settings  # Commands that need no Temporal should not wait for its SDK.

    if not (project.defines_agents or project.environment.home or "target_host" in client_settings()):
        note(f"Each folder has its own turns, and {project.folder} defines no agent. Is this your project's folder?")
