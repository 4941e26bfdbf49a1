"""Several Ray nodes on this machine, on loopback alone."""

import os
from contextlib import contextmanager
from unittest.mock import patch

from ray.cluster_utils import Cluster

from hmstudy.cluster.runtime import loopback_only, private_scratch


@contextmanager
def local_cluster(nodes, cpus, **config):
    with private_scratch() as scratch, loopback_only(scratch), patch.dict(os.environ, RAY_TMPDIR=str(scratch)):
        node = {"num_cpus": cpus, "object_store_memory": 200_000_000}
        head = node | {"include_dashboard": False, "_system_config": config}
        cluster = Cluster(initialize_head=True, head_node_args=head)
        try:
            for _ in range(nodes - 1):
                cluster.add_node(**node)
            yield cluster
        finally:
            cluster.shutdown()
