"""`harden`: a file in, a sturdier one out, and the proof on what was written."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

from filelock import FileLock, Timeout

from art_od.analyses.breaking_point.measure import search
from art_od.analyses.comparison.measure import decide
from art_od.analyses.comparison.pairing import Pairing
from art_od.analyses.comparison.present import page_of
from art_od.analyses.corruptions.measure import corruption_trials
from art_od.analyses.folder.files import result_of
from art_od.analyses.folder.measure import FolderFigures
from art_od.analyses.folder.report_data import ReportData
from art_od.analyses.folder.sources import sources_of
from art_od.analyses.hardening.images import Split
from art_od.analyses.hardening.measure import loaded, proof_of
from art_od.analyses.hardening.output import Output, with_options
from art_od.analyses.hardening.present import conclusion, proof_json, proof_table
from art_od.analyses.hardening.threats import Threats
from art_od.attacks.corruption import corruption_named
from art_od.core.errors import UsageError
from art_od.datasets.base import Dataset
from art_od.defences.accuracy import AccuracyLost
from art_od.defences.fine_tuning import Say
from art_od.defences.hardening.recipe import Recipe
from art_od.estimators.detector import Detector
from art_od.report.page import Fold, Page, Part, write_report
from art_od.report.table import Table
from art_od.results.protocol import Protocol
from art_od.results.provenance import envelope
from art_od.results.store import open_store
from art_od.run.class_tables import class_table
from art_od.run.options import RunOptions
from art_od.run.run import open_run
from art_od.run.selection import Selection
from art_od.run.trials import Named

_LABEL = "detector"
"""Of both, so that `compare` pairs them."""


@dataclass(frozen=True, kw_only=True)
class Hardening:
    spec: str | None
    """That which loads the new file; `None` if the proof has rejected it."""
    table: Table | None = None
    page: Page | None = None
    """`None`, as the table is, if there was no test."""


def harden(
    victim: str, split: Split, threats: Threats, recipe: Recipe, output: Output, options: RunOptions, say: Say
) -> Hardening:
    """It raises `AccuracyLost` if there is nothing to write. `options` are those of the test."""
    output.check_free()
    detector, victim = loaded(victim, split.training, options.device)
    output.check_suits(detector, recipe)
    with detector.with_changes(model=detector.copied_model()).changing_weights():
        pass  # A detector that cannot be trained refuses here.
    if split.test is not None:
        _check_testable(detector, split.test, threats, options.classes)
    spec = output.spec(detector, victim)
    with _alone(output):
        try:
            output.write(recipe.hardened(detector, split.training, output.state, say), victim)
        except AccuracyLost:
            output.finish()
            raise
        say(f"Wrote {output.path}, from {len(split.training)} images; load it as {spec}")
        hardening = Hardening(spec=spec)
        if split.test is not None:
            options = replace(options, confidence=recipe.confidence or detector.confidence)
            new = with_options(spec, {"trust": "true"}) if output.is_checkpoint else _pinned(spec, detector)
            queries = Protocol.queries
            for name, own in (("old", _pinned(victim, detector)), ("new", new)):
                say(f"Testing the {name} file on {len(split.test)} images.")
                own_options = replace(options, out=output.folder / name)
                queries = _measure(Named(own, _LABEL), split.test, threats, own_options, queries)
            hardening = _proved(hardening, output, threats, recipe.keep, options.confidence or 0)
        output.finish()
    return hardening


@contextmanager
def _alone(output: Output) -> Iterator[None]:
    output.folder.mkdir(parents=True, exist_ok=True)
    lock = FileLock(output.folder / "hardening.lock", timeout=0)
    try:
        lock.acquire()
    except Timeout as error:
        raise UsageError(f"{output.path}: another process is making this file; choose another --out") from error
    try:
        output.check_free()
        yield
    finally:
        lock.release()


def _check_testable(detector: Detector, test: Dataset, threats: Threats, classes: str | Sequence[str] | None) -> None:
    """Raise now for what would stop the test after the training."""
    Selection(test, can_skip=False)
    for name, _ in threats.untrained:
        corruption_named(name)
    if max(class_table(detector.class_names, test, RunOptions(classes=classes)).labels) < 0:
        raise UsageError(f"{detector.name} has none of the classes to test; give it its class names with classes=")


def _pinned(spec: str, detector: Any) -> str:
    """With the preparation that it was trained with, so that neither file's is guessed anew."""
    known = detector.preparation.as_options() if detector.guessed else {}
    return with_options(spec, {name: known[name] for name in sorted(detector.guessed)})


def _measure(victim: Named, test: Dataset, threats: Threats, options: RunOptions, queries: int) -> int:
    """It returns the queries that the search ended with, since a later file must meet as many."""
    with open_run(test, [victim], options) as run:
        if threats.has_attacks:
            queries = search(run, [victim], queries=queries)[victim][0].protocol.queries
        pairs = (*threats.trained, *threats.untrained)
        if pairs:
            run.rows(
                [
                    each
                    for name, severity in pairs
                    for each in corruption_trials([victim], [name], severity, run.protocol)
                ]
            )
        result_of(run)
    return queries


def _proved(hardening: Hardening, output: Output, threats: Threats, keep: float, confidence: float) -> Hardening:
    with open_store(output.folder / "old") as old, open_store(output.folder / "new") as new:
        proof = proof_of(decide(Pairing(old, new), None, confidence), threats, keep, confidence)
        runs = [FolderFigures.read(old, "old"), FolderFigures.read(new, "new")]
        compared = page_of(proof.decision, f"{output.path} against its original", sources_of(ReportData(runs)))
    table = proof_table(proof)
    results: list[Part] = [table, Fold("The whole comparison", compared.results)]
    page = replace(compared, title="Hardening", conclusion=conclusion(proof), results=results)
    write_report(output.folder, envelope("hardening", runs[1].environment, proof_json(proof)), page)
    if proof.is_wrecked:
        output.remove()
    return Hardening(spec=None if proof.is_wrecked else hardening.spec, table=table, page=page)
