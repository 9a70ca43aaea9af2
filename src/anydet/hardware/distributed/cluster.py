"""A process's place in a job, as torchrun, SLURM or MPI tell it."""

import os
import zlib
from dataclasses import dataclass, replace

from lightning.fabric.plugins import ClusterEnvironment
from lightning.fabric.plugins.environments import (
    MPIEnvironment,
    SLURMEnvironment,
    TorchElasticEnvironment,
)

from anydet_runtime.errors import UserError

# Rank, rank count, local rank and local count: for Open MPI, and for MPICH and Intel MPI.
_MPI_VARIABLES = (
    tuple(f"OMPI_COMM_WORLD_{name}" for name in ("RANK", "SIZE", "LOCAL_RANK", "LOCAL_SIZE")),
    ("PMI_RANK", "PMI_SIZE", "MPI_LOCALRANKID", "MPI_LOCALNRANKS"),
)


@dataclass(frozen=True)
class Cluster(ClusterEnvironment):
    """The cluster environment of one rank.

    Lightning's own classes read it from a launcher. Unlike them, this one knows the ranks per node
    before a Trainer exists, and also describes the ranks that anydet starts itself.
    """

    launcher: str
    rank: int
    count: int
    rank_on_node: int
    count_on_node: int
    address: str
    port: int

    @property
    def nodes(self) -> int:
        """The number of machines."""
        return max(1, self.count // self.count_on_node)

    def export(self) -> None:
        """Put the ranks' meeting point where torch looks for it."""
        os.environ.update(MASTER_ADDR=self.address, MASTER_PORT=str(self.port))

    # The rest is Lightning's view of the same facts.

    @property
    def creates_processes_externally(self) -> bool:
        return True

    @property
    def main_address(self) -> str:
        return self.address

    @property
    def main_port(self) -> int:
        return self.port

    @staticmethod
    def detect() -> bool:
        return False

    def world_size(self) -> int:
        return self.count

    def global_rank(self) -> int:
        return self.rank

    def local_rank(self) -> int:
        return self.rank_on_node

    def node_rank(self) -> int:
        return self.rank // self.count_on_node

    def set_world_size(self, size: int) -> None:
        pass

    def set_global_rank(self, rank: int) -> None:
        pass


def cores_of_rank(cluster: Cluster | None) -> int:
    """This process's share of the machine's cores, whatever its thread count is set to."""
    total = os.cpu_count() or 1
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else total
    if cluster is None:
        return allowed
    pinned = cluster.launcher in ("SLURM", "mpirun")  # these may give each rank cores of its own
    return max(1, min(allowed, (total if pinned else allowed) // cluster.count_on_node))


def given_node() -> int | None:
    """The number of this node, in a launch by NODE_RANK and MASTER_ADDR."""
    if "NODE_RANK" in os.environ and given_meeting_point():
        return int(os.environ["NODE_RANK"])
    return None


def given_meeting_point() -> tuple[str, int] | None:
    """The address and the port in MASTER_ADDR and MASTER_PORT, if they are set."""
    if "MASTER_ADDR" not in os.environ:
        return None
    return os.environ["MASTER_ADDR"], int(os.environ.get("MASTER_PORT", "29500"))


def _from_lightning(launcher: str, found: ClusterEnvironment, count_on_node: int) -> Cluster:
    place = found.global_rank(), found.world_size(), found.local_rank(), count_on_node
    return Cluster(launcher, *place, found.main_address, found.main_port)


def _ask_mpi() -> Cluster:
    try:
        from mpi4py import MPI
    except (ImportError, RuntimeError) as error:
        raise UserError(
            "This is one of several MPI ranks, and it cannot find the others. Install the mpi "
            "extra, or give every rank MASTER_ADDR and MASTER_PORT."
        ) from error
    on_node = MPI.COMM_WORLD.Split_type(MPI.COMM_TYPE_SHARED).size
    cluster = _from_lightning("mpirun", MPIEnvironment(), on_node)
    return cluster if cluster.nodes > 1 else replace(cluster, address="127.0.0.1")


def _under_mpi(rank: int, count: int, rank_on_node: int, count_on_node: int) -> Cluster:
    point = given_meeting_point()
    if point is None and count == count_on_node:
        job = os.environ.get("PMIX_NAMESPACE") or os.environ.get("PMI_KVSNAME", "")
        point = "127.0.0.1", 20000 + zlib.crc32(job.encode()) % 10000
    if point is None:
        return _ask_mpi()
    return Cluster("mpirun", rank, count, rank_on_node, count_on_node, *point)


def _under_slurm(count: int) -> Cluster:
    env = os.environ
    slurm = SLURMEnvironment.__new__(SLURMEnvironment)  # its constructor refuses plain --ntasks
    on_node = -(-count // int(env.get("SLURM_STEP_NUM_NODES") or env.get("SLURM_NNODES", "1")))
    rank, local = int(env["SLURM_PROCID"]), int(env["SLURM_LOCALID"])
    return Cluster("SLURM", rank, count, local, on_node, slurm.main_address, slurm.main_port)


def find_cluster() -> Cluster | None:
    """Return None unless a launcher started this process as one of several."""
    env = os.environ
    if "LOCAL_RANK" in env and "RANK" in env and int(env.get("WORLD_SIZE", "1")) > 1:
        env.setdefault("MASTER_PORT", "29500")  # torch's default, where Lightning has another
        on_node = int(env.get("LOCAL_WORLD_SIZE", env["WORLD_SIZE"]))
        return _from_lightning("torchrun", TorchElasticEnvironment(), on_node)
    for names in _MPI_VARIABLES:
        if all(name in env for name in names) and int(env[names[1]]) > 1:
            return _under_mpi(*(int(env[name]) for name in names))
    # Only srun sets the step's variables; a batch script itself is one process.
    if int(env.get("SLURM_STEP_NUM_TASKS", "1")) > 1:
        return _under_slurm(int(env["SLURM_STEP_NUM_TASKS"]))
    if int(env.get("PMI_SIZE", "1")) > 1 or ("PMIX_RANK" in env and _other_mpi()):
        cluster = _ask_mpi()
        return cluster if cluster.count > 1 else None
    return None


def _other_mpi() -> bool:
    """A PMIx launcher that has said nothing of the job's size."""
    return not any(name in os.environ for name in ("OMPI_COMM_WORLD_SIZE", "SLURM_STEP_NUM_TASKS"))
