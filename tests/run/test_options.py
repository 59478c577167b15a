"""The keywords that editors complete are the options that a run takes."""

import dataclasses
import typing

from art_od.cli.options import WORK
from art_od.run import inputs
from art_od.run.inputs import RunKeywords, WorkKeywords
from art_od.run.options import RunOptions


def test_the_keywords_mirror_the_options_in_name_and_type():
    defined = typing.get_type_hints(RunOptions, localns=vars(inputs))
    assert defined.keys() == {each.name for each in dataclasses.fields(RunOptions)}
    assert typing.get_type_hints(RunKeywords) == defined


def test_a_run_that_only_observes_takes_the_same_in_python_and_on_the_command_line():
    assert WorkKeywords.__annotations__.keys() == {*WORK, "progress"}
