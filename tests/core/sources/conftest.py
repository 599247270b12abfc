"""Every test of the sources downloads from a server on loopback."""

from tests.support.loopback import data_directory, server, unreachable_url

__all__ = ["data_directory", "server", "unreachable_url"]
