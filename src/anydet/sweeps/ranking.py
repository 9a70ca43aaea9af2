"""The end of a sweep: its ranking, as text, a table and a plot."""

from pathlib import Path

from rich.table import Table

from anydet.console.display import Display
from anydet.reports.files import figure, write_csv
from anydet.runlog.provenance import provenance
from anydet.runlog.run import TrackedRun
from anydet.runlog.settings import TrackingSettings
from anydet.sweeps.ledger import Trial, opened_ledger
from anydet.sweeps.seed_groups import SeedGroup, group_seeds
from anydet_runtime.errors import UserError, first_few
from anydet_runtime.pictures.drawing import shortened

_DRAWN_TRIALS = 40


def _write_table(path: Path, ranked: list[Trial], metric: str) -> Path:
    keys = list(dict.fromkeys(key for trial in ranked for key in trial.settings))
    varied = [key for key in keys if len({trial.settings.get(key) for trial in ranked}) > 1]
    rows = [
        [
            rank,
            trial.folder,
            "pruned" if trial.pruned else trial.status,
            trial.score,
            *map(trial.settings.get, varied),
            trial.error,
        ]
        for rank, trial in enumerate(ranked, 1)
    ]
    write_csv(path, ["rank", "folder", "status", metric, *varied, "error"], rows)
    return path


def _write_plot(path: Path, ranked: list[Trial], metric: str) -> Path:
    shown = ranked[:_DRAWN_TRIALS]
    with figure(path, (9, 1.3 + 0.3 * len(shown))) as drawing:
        axes = drawing.subplots()
        bars = axes.barh(range(len(shown)), [trial.score or 0 for trial in shown])
        axes.bar_label(bars, list(map(_outcome, shown)), padding=3)
        axes.set_yticks(range(len(shown)), [shortened(trial.name, 70) for trial in shown])
        axes.set(xlabel=metric, ylim=(len(shown) - 0.4, -0.6))
        axes.set_xlim(0, 1.15 * max(0.01, shown[0].score or 0))
    return path


def _write_groups(path: Path, groups: list[SeedGroup]) -> Path:
    rows = [
        [rank, group.name, group.mean, group.spread, len(group.trials), group.like_the_best]
        for rank, group in enumerate(groups, 1)
    ]
    write_csv(path, ["rank", "settings", "mean", "spread", "seeds", "like_the_best"], rows)
    return path


def _show_groups(groups: list[SeedGroup], display: Display) -> None:
    alike = [group.name for group in groups if group.like_the_best]
    if any(len(group.trials) > 1 for group in groups):
        table = Table("rank", "mean", "spread", "seeds", "settings", box=None, pad_edge=False)
        for rank, group in enumerate(groups, 1):
            spread = "n/a" if group.spread is None else f"{group.spread:.4f}"
            place = f"{rank}{' =' if group.like_the_best else ''}"
            table.add_row(place, f"{group.mean:.4f}", spread, str(len(group.trials)), group.name)
        display.say("\nOver the seeds")
        display.say(table)
    if alike:
        display.say(
            f"These cannot be told from the best, {groups[0].name}: {first_few(alike, 12)}."
        )
    display.say()


def _outcome(trial: Trial) -> str:
    if trial.score is None:
        return trial.status
    return f"{trial.score:.4f}{', pruned' if trial.pruned else ''}"


def summarise_sweep(folder: Path, command: str, interrupted: bool, display: Display) -> None:
    """Rank the trials. Raises UserError if one has failed, after everything is written."""
    with opened_ledger(folder) as ledger:
        ranked = sorted(ledger.trials.values(), key=lambda t: (t.score is None, -(t.score or 0)))
        ledger.ranked_at = max(ledger.ranked_at, len(ranked)) + 1
    if not ranked:
        return
    best = ranked[0]
    metric, failed = best.metric or "score", [t for t in ranked if t.status == "failed"]
    groups = group_seeds(ranked, folder)
    files = (
        _write_groups(folder / "ranking_by_settings.csv", groups),
        _write_table(folder / "ranking.csv", ranked, metric),
        _write_plot(folder / "ranking.png", ranked, metric),
    )
    table = Table("rank", metric, "folder", "trial", box=None, pad_edge=False)
    for rank, trial in enumerate(ranked, 1):
        table.add_row(str(rank), _outcome(trial), trial.folder, trial.name)
    display.say("\nRanking")
    display.say(table)
    _show_groups(groups, display)
    fields: dict[str, object] = {"Outputs": folder}
    if ledger.tracking:
        tracking = TrackingSettings(**ledger.tracking)
        parent = TrackedRun(tracking, folder, provenance(command), ledger.run_id, patient=True)
        parent.log_metrics({metric: best.score, "trials/failed": len(failed)}, ledger.ranked_at)
        parent.log_tags({"best_trial": best.name} if best.score is not None else {})
        for file in files:
            parent.log_artifact(file)
        parent.close(
            "KILLED" if interrupted else "FAILED" if len(failed) == len(ranked) else "FINISHED"
        )
        fields |= parent.summary
    display.fields(fields)
    if failed and not interrupted:
        causes = first_few(
            [f"{t.name} ({(t.error or '?').splitlines()[0].rstrip('.')})" for t in failed]
        )
        raise UserError(f"{len(failed)} of {len(ranked)} trials failed: {causes}.")
