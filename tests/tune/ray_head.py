"""A Ray cluster of one node on loopback. It prints its address, and ends when its input closes."""

import os
import sys
from unittest import mock

LOCAL_ONLY = {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0", "RAY_USAGE_STATS_ENABLED": "0"}

if __name__ == "__main__":
    os.environ.update(LOCAL_ONLY)
    import ray

    # That server asks the clouds' metadata services where it runs, even with no usage statistics.
    with mock.patch("ray._private.node.Node.start_api_server"):
        head = ray.init("local", num_cpus=2, object_store_memory=80 << 20, include_dashboard=False)
    print(head.address_info["gcs_address"], flush=True)
    sys.stdin.read()
    ray.shutdown()
