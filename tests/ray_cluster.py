"""Starts a two-node Ray cluster on the loopback interface only: `python -m tests.ray_cluster`

It prints the address and the worker raylet's process id, and stops when its stdin closes.
Each node declares one logical GPU, with no hardware behind it.
"""

import json
import os
import sys
from unittest import mock

LOOPBACK_ONLY = {
    # Despite its name, on any system this makes Ray use 127.0.0.1 and look for no other address.
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    "RAY_USAGE_STATS_ENABLED": "0",
}


def main():
    os.environ.update(LOOPBACK_ONLY)
    from ray._private.node import Node
    from ray.cluster_utils import Cluster

    # Even with the dashboard and usage statistics off, this server queries cloud metadata hosts.
    with mock.patch.object(Node, "start_api_server"):
        cluster = Cluster()
        node_options = {
            "num_cpus": 1,
            "num_gpus": 1,
            "node_ip_address": "127.0.0.1",
            "include_log_monitor": False,
        }
        system_config = {"health_check_period_ms": 1000, "health_check_initial_delay_ms": 0}
        cluster.add_node(
            **node_options, include_dashboard=False, no_monitor=True, _system_config=system_config
        )
        worker = cluster.add_node(**node_options)
    raylet_pid = worker.all_processes["raylet"][0].process.pid
    print(json.dumps({"address": cluster.address, "raylet_pid": raylet_pid}), flush=True)
    sys.stdin.read()
    cluster.shutdown()


if __name__ == "__main__":
    main()
