"""How many hosts there may be, and when one counts as silent."""

from pydantic import Field

from livesmith_runtime.web_settings import WebSettings


class FleetSettings(WebSettings):
    fleet_max_hosts: int = Field(default=100_000, ge=1)
    fleet_max_changes_an_hour: int = Field(default=30, ge=1)
    # Three check-ins that were missed.
    fleet_silent_minutes: float = Field(default=195, gt=0, le=366 * 24 * 60)

    @property
    def silent_seconds(self) -> float:
        return self.fleet_silent_minutes * 60
