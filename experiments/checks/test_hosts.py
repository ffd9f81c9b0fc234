"""Two simulated hosts."""

import socket

from test_sharding import launch


def test_two_processes():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = str(probe.getsockname()[1])
    for output in launch(1, (port, "0"), (port, "1")):
        assert "right on 2 devices in 2 processes" in output
