"""Checking a guessed preparation against the annotations, so that no figure rests on a wrong guess."""

import warnings
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from operator import methodcaller
from typing import Any

from art_od.datasets.base import Dataset
from art_od.estimators.detector import Detector
from art_od.estimators.exported.merits import FoundObjects
from art_od.estimators.exported.searching import Ask, Search, better_options
from art_od.run.class_tables import class_table
from art_od.run.options import RunOptions
from art_od.run.trials import Named
from art_od.run.workers.executors import Executor
from art_od.run.workers.profiles import DetectorProfile

_SECONDS = 8


class Guesses:
    """`data` is all that the run was given, so that no `limit` changes how a detector is prepared."""

    def __init__(self, executor: Executor, data: Dataset, class_map: Mapping[str, str] | None) -> None:
        self._executor = executor
        self._data = data
        self._class_map = class_map
        self._searches: dict[Named, Search] = {}

    def profile(self, named: Named) -> DetectorProfile:
        """That of the detector once its guesses have been checked, and corrected on every worker."""
        plain = named.undefended
        if plain not in self._searches:
            self._searches[plain] = self._search(plain)
        search = self._searches[plain]
        profile: DetectorProfile = self._executor.call(methodcaller("describe_detector", named))
        if better := search.improvement:
            note = f"it runs with {better.as_spec}, which takes {better}; put that in its spec if it is deployed so"
            profile = replace(profile, notes=(*profile.notes, note))
        if likely := search.likely:
            doubt = f"its input may be prepared wrongly: {likely.as_spec} takes {likely}; give the deployed value"
            profile = replace(profile, doubts=(*profile.doubts, doubt))
        return profile

    def _search(self, named: Named) -> Search:
        profile = self._executor.call(methodcaller("describe_detector", named))
        search = _checked(
            lambda question: self._executor.call(methodcaller("ask", question, [named])),
            profile.guessed,
            profile.class_names,
            self._data,
            self._class_map,
        )
        if search.improvement:
            self._executor.tell(methodcaller("correct", named, search.improvement.options))
        return search


def corrected(detector: Any, data: Dataset) -> tuple[Detector, str]:
    """For training, which has no run: the detector with its guesses checked, and what its spec then needs added."""
    search = _checked(lambda question: question(detector), detector.guessed, detector.class_names, data, None)
    better = search.improvement
    if better is None:
        return detector, ""
    warnings.warn(f"{detector.name} runs with {better.as_spec}, which takes {better}", stacklevel=2)
    return detector.with_changes(preparation=detector.preparation.changed(**better.options)), f",{better.as_spec}"


def _checked(
    ask: Ask, guessed: Collection[str], class_names: Sequence[str], data: Dataset, class_map: Mapping[str, str] | None
) -> Search:
    """It uses every class that the detector shares with `data`, whichever are chosen for the rows."""
    if not guessed or not data.annotated:
        return Search()
    labels = class_table(class_names, data, RunOptions(class_map=class_map)).labels
    return better_options(ask, FoundObjects(labels), data, guessed, _SECONDS)
