"""The `cluster` config block."""

from typing import Annotated

from pydantic import Field

from epls.utility.config.settings import Settings, Unhashed


class ClusterSettings(Settings):
    """Settings for distributing jobs over a Ray cluster."""

    address: Unhashed[
        Annotated[str, Field(pattern=r"^[A-Za-z0-9_.-]{1,255}:[0-9]{1,5}$")] | None
    ] = None
    """Address of a Ray cluster's head node, as `host:port`. If set, all episodes run on the
    cluster's nodes."""
