"""Running a study file."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from art_od.api.remedies import run_remedies
from art_od.api.running import Result, run_trials
from art_od.attacks.bases.taxonomy import info_of
from art_od.core.errors import UsageError
from art_od.evaluation.planning.trials import name_all
from art_od.evaluation.studies.study import REST, check_specs, read_study
from art_od.registry.loading import attack_factory, detector_downloads, load_dataset
from art_od.report.cells import Cell
from art_od.report.remedies import remedy_tables
from art_od.report.study_tables import study_tables
from art_od.report.table import Table


def run_study(
    path: Path,
    *,
    victims: Sequence[str] = (),
    surrogates: Sequence[str] = (),
    data: str | None = None,
    train_data: str | None = None,
    limit: int | None = None,
    **settings: Any,
) -> tuple[Result, list[Table]]:
    """The arguments override the file's keys. `settings` go to `run_trials`."""
    study = read_study(path).with_detectors(victims, surrogates)
    check_specs(study, path)
    data, train_data = data or study.data, train_data or study.train_data
    if data is None:
        raise UsageError(f"{path}: data: name the images here, or with --data")
    for label, attack in study.attacks.items():
        factory = attack_factory(attack.spec)
        must_fit = info_of(factory).trains and "file" not in factory.keywords and study.design != "catalogue"  # type: ignore[attr-defined]
        if train_data is None and must_fit:
            raise UsageError(
                f"{path}: train_data: {label} learns from other images; name them here or with --train-data"
            )
    dataset = load_dataset(data)
    chosen, rest = study.choose_images(dataset, limit)
    if train_data == REST and not rest:
        raise UsageError(f"{path}: train_data: no image is left for `{REST}`; lower `images`, or use --limit")
    training = None if train_data is None else dataset.select(rest) if train_data == REST else load_dataset(train_data)
    if study.remedies:
        if training is None:
            raise UsageError(
                f"{path}: train_data: remedies learn from other images; name them here or with --train-data"
            )
        result = run_remedies(study, dataset.select(chosen), training, **settings)
        return result, remedy_tables(result.remedies)
    described = study.model_dump()
    result = run_trials(
        study.trials(),
        dataset.select(chosen),
        defences=name_all(study.defences)[0],
        train_data=training,
        class_map=study.class_map,
        seed=study.seed,
        study=described,
        **settings,
    )
    return result, study_tables(described, result.rows)


def preview_study(path: Path, victims: Sequence[str] = (), surrogates: Sequence[str] = ()) -> list[Table]:
    """The rows that a study would give, and what it would download."""
    study = read_study(path).with_detectors(victims, surrogates)
    check_specs(study, path)
    trials = study.trials()
    rows: list[list[Cell]] = [
        [
            scorer.label,
            trial.victim.label,
            trial.attack.label,
            ", ".join(each.label for each in trial.surrogates),
            trial.protocol.queries,
            trial.protocol.epsilon,
            trial.protocol.jpeg_quality,
        ]
        for trial in trials
        for scorer in dict.fromkeys((trial.victim, *trial.score_on))
    ]
    used = dict.fromkeys(each for trial in trials for each in (trial.victim, *trial.surrogates, *trial.score_on))
    downloads: list[list[Cell]] = [
        [each.label, address] for each in used for address in detector_downloads(each.source)
    ]
    header = ["Scored on", "Victim", "Attack", "Surrogates", "Queries", "Epsilon", "JPEG"]
    planned = Table(f"{study.title}: {len(rows)} rows from {len(trials)} sets of images", header, rows, text_columns=4)
    if study.remedies:  # Its rows depend on what it finds.
        rows = [
            [name, each.defence or f"harden: {each.harden}", ", ".join(each.patches) or "the breaking point"]
            for name, each in study.remedies.items()
        ]
        planned = Table(
            f"{study.title}: {len(rows)} remedies", ["Remedy", "It is", "Measured by"], rows, text_columns=3
        )
    return [
        planned,
        Table(
            f"{len(downloads)} downloads, unless they are cached", ["Detector", "Address"], downloads, text_columns=2
        ),
    ]
