"""Making the asset of a table without Airflow's search for a provider that would normalise its URI.

The search imports a module of every provider that has assets, and whatever those import. Each task parses its
DAG file anew, so all tasks in a file with one writer would pay for that.
"""

from __future__ import annotations

from airflow.sdk import Asset


def asset_of(uri: str) -> Asset:
    """Return what ``Asset(uri)`` would. airsql's own URIs are quoted throughout, and so normal already."""
    if not uri.startswith("airsql://"):
        return Asset(uri)
    asset = Asset(name=uri, uri="airsql")
    # An ordinary assignment would start the search.
    object.__setattr__(asset, "uri", uri)
    return asset
