"""One call of a command: from the command line, from Python, or as a sweep's trial."""

import time
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path, PurePosixPath
from typing import Any

from anydet.base.process_state import process_state_restored, quiet_libraries
from anydet.base.redaction import Withheld, withhold
from anydet.base.registry import Registered, import_modules, register_again
from anydet.base.signals import stops_as_interrupts
from anydet.config.compose import Composer
from anydet.config.given import Given
from anydet.config.stored_run import resumed_config, with_environment, write_config, write_overrides
from anydet.console.display import Display
from anydet.storage.outputs import claimed_folder, full_disk_reported
from anydet.weights.places import is_published
from anydet.workflows.importing import import_workflow
from anydet.workflows.named_models import with_model_files, with_model_settings
from anydet_runtime.errors import UserError
from anydet_runtime.terminal import lasting_output


@dataclass
class Invocation:
    """What a workflow is called with.

    Attributes:
        config: the resolved config
        overrides: those that made it, for the output folder
        display: where the workflow reports as it goes
        owns_process: whether the process exists for this call alone
        notes: what composing the config had to remark
        registered: the caller's models, formats and datasets, for ranks in other processes
        started: when the call began, by `time.time`
        given: the keys that the user or a recipe has set
        inherited: the keys that the starting weights have decided
        withheld: the config's values that must not be stored
    """

    command: str
    config: dict[str, Any]
    overrides: list[str] = field(default_factory=list)
    display: Display = field(default_factory=Display)
    owns_process: bool = False
    notes: list[str] = field(default_factory=list)
    registered: Registered = field(default_factory=dict)
    started: float = field(default_factory=time.time)
    given: Given = field(default_factory=Given)
    inherited: frozenset[str] = frozenset()
    withheld: list[Withheld] = field(default_factory=list, repr=False)

    def on_rank(self, rank: int) -> "Invocation":
        """This call for one of its ranks, which may be a new process. Only the first is shown."""
        withhold(self.withheld)
        register_again(self.registered)
        import_modules(self.config.get("imports") or ())
        quiet_libraries()
        return self if rank == 0 else replace(self, display=Display(shown=False))

    @contextmanager
    def off_the_clock(self) -> Iterator[None]:
        """Leave some work, such as a download, out of `budget_minutes`."""
        stopped = time.time()
        try:
            yield
        finally:
            self.started += time.time() - stopped

    @contextmanager
    def recorded_in(self, folder: Path, config: dict[str, Any], log: str = "") -> Iterator[Path]:
        """Keep the config, the overrides and a plain log in `folder`."""
        write_config(folder, config)
        write_overrides(folder, self.overrides)
        with self.display.logging_to(folder / (log or f"{self.command}.log")):
            try:
                with full_disk_reported(folder):
                    yield folder
            except (UserError, KeyboardInterrupt) as error:
                prefix = "Error: " if isinstance(error, UserError) else ""
                self.display.record(prefix + (str(error) or "Interrupted."))
                raise
            except Exception:
                self.display.record(traceback.format_exc())
                raise

    @contextmanager
    def output_folder(
        self, config: dict[str, Any] | None = None, name: str = "", log: str = ""
    ) -> Iterator[Path]:
        """Yield a new folder with the config, by default this call's. `name` ends its name."""
        config = config or self.config
        with (
            claimed_folder(config["output_dir"], name or self.command) as folder,
            self.recorded_in(folder, config, log),
        ):
            yield folder


def is_remote(place: object) -> bool:
    """Whether a key's value is an address rather than a path."""
    return isinstance(place, str) and "://" in place


def _local_file(place: str) -> str:
    """A copy of a file in a bucket. An OpenVINO model comes with its weights."""
    from anydet.storage.buckets import is_bucket, mirror

    if not is_bucket(place):
        raise UserError(f"{place} is neither a file nor an s3:// or gs:// address. Download it.")
    folder, _, name = place.rpartition("/")
    if not name.endswith(".xml"):
        return str(mirror(place))
    return str(mirror(folder, f"{PurePosixPath(name).stem}.*") / name)


@contextmanager
def _with_local_paths(config: dict[str, Any], display: Display) -> Iterator[dict[str, Any]]:
    """Yield the config with local paths. What the command writes is copied to its bucket."""
    inputs = [key for key in ("checkpoint", "predictions") if is_remote(config.get(key))]
    config = config | {k: _local_file(config[k]) for k in inputs if not is_published(config[k])}
    keys = [key for key in ("output_dir", "resume") if is_remote(config.get(key))]
    if not keys:
        yield config
        return
    from anydet.hardware.distributed.cluster import find_cluster, given_node
    from anydet.storage.remote_outputs import mirrored

    url, cluster = config[keys[-1]].rstrip("/"), find_cluster()
    # A resumed run's count of nodes is in its stored config, which has yet to be fetched.
    by_name = config.get("resume") not in (None, "auto")
    alone = (config.get("trainer") or {}).get("num_nodes", 1) == 1 and not by_name
    rank = cluster.rank if cluster else None if alone else given_node()
    with mirrored(url, bool(config.get("resume")), rank) as folder:
        yield config | {key: str(folder) for key in keys if config[key].rstrip("/") == url}
    if not rank:
        display.say(f"Copied to {url}")


def run_workflow(
    invocation: Invocation, composer: Composer, changes: list[str] | None = None, **objects: Any
) -> Any:
    """Run the command's workflow, and leave the process's settings as they were.

    `changes` are the overrides that a resumed run takes, by default all. `objects` go to the
    workflow.
    """
    command, display, overrides = invocation.command, invocation.display, invocation.overrides
    _, given, withheld = composer.composed(overrides)
    withhold(withheld)
    with (
        process_state_restored(),
        lasting_output(),
        stops_as_interrupts(),
        _with_local_paths(invocation.config, display) as config,
    ):
        config, notes = with_model_files(config), list[str]()
        if config.get("resume"):
            config, notes = resumed_config(
                config, overrides if changes is None else changes, lambda x: composer.compose(x)[0]
            )
        if config.get("resume"):  # unless resume=auto has found no run
            config, stored = with_environment(config, Path(config["resume"]))
            withheld = [*withheld, *stored]
        module = import_workflow(command, invocation.owns_process)
        call = replace(invocation, config=config, given=given, withheld=withheld).on_rank(0)
        config, keys, more = with_model_settings(config, overrides, given, composer)
        call = replace(call, config=config, inherited=keys, notes=[*call.notes, *notes, *more])
        return getattr(module, command)(call, **objects)
