"""Running a study file."""

from dataclasses import replace
from pathlib import Path

from typing_extensions import Unpack

from art_od.analyses.folder.files import result_of
from art_od.analyses.folder.result import Result
from art_od.analyses.remedies.trying import try_remedies
from art_od.analyses.studies.measure import measure_study
from art_od.analyses.studies.study_file import REST, Study
from art_od.attacks.bases.taxonomy import info_of
from art_od.core.errors import UsageError
from art_od.core.grouping import distinct
from art_od.registry.loading import attack_factory, load_dataset
from art_od.registry.specs import Spec
from art_od.run.inputs import RunKeywords, check_limit
from art_od.run.options import RunOptions
from art_od.run.run import open_run


def run_study(study: Study, path: Path, data: str | None = None, **keywords: Unpack[RunKeywords]) -> Result:
    """Run a study that was read from `path`. `data`, `train_data` and `limit` take the place of its own."""
    options = RunOptions(**keywords)
    data = data or study.data
    train_data = options.train_data or study.train_data
    check_limit(options.limit)
    if data is None:
        raise UsageError(f"{path}: data: name the images here, or with --data")
    if train_data is None:
        _check_that_nothing_learns(study, path)
    dataset = load_dataset(data)
    chosen, rest = study.choose_images(dataset, options.limit)
    if train_data == REST:
        if not rest:
            raise UsageError(f"{path}: train_data: no image is left for `{REST}`; lower `images`, or use --limit")
        train_data = dataset.select(rest)
    options = replace(
        options,
        limit=None,
        train_data=train_data,
        defences=study.defences,
        class_map=study.class_map,
        seed=study.seed,
        max_detections=study.max_detections,
    )
    with open_run(dataset.select(chosen), distinct(study.named([*study.victims, *study.scorers])), options) as run:
        if study.remedies:
            try_remedies(run, study.title, distinct(study.named(study.victims)), study.remedies)
        else:
            measure_study(run, study)
        return result_of(run)


def _check_that_nothing_learns(study: Study, path: Path) -> None:
    advice = "from other images; name them here or with --train-data"
    if study.remedies:
        raise UsageError(f"{path}: train_data: remedies learn {advice}")
    if study.design == "catalogue":  # It leaves out what cannot run.
        return
    for label, attack in study.attacks.items():
        if info_of(attack_factory(attack.spec)).trains and "file" not in Spec.parse(attack.spec).options:
            raise UsageError(f"{path}: train_data: {label} learns {advice}")
