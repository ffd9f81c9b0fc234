"""The two ways from a command's arguments to a dataset: with a `Spec` to infer, or a saved one.

`given` has the models first: "model" and "reference", or "stage NAME" for each stage of a cascade.
Every other input is named after its flag.
"""

import dataclasses
import functools
from collections.abc import Mapping

import numpy as np

from jaxreject._core import labelling
from jaxreject._core.labelling import Labelling
from jaxreject._core.outputs import Outputs, judged_by
from jaxreject.workflow._frontend import COMMANDS
from jaxreject.workflow._inputs import infer, opened, plausibility, read, stages
from jaxreject.workflow._inputs.dataset import Dataset
from jaxreject.workflow._inputs.options import check_label_has_one_role, check_values
from jaxreject.workflow._inputs.spec import LOG, ReadOptions, Spec


def infer_and_read(
    given: Mapping[str, object], options: ReadOptions, only_labelled: bool = False
) -> Dataset:
    """For fitting or comparing. The rows are read just as new ones will be, by `Dataset.spec`.

    With `only_labelled` the others are left out, once the labelled are seen to stand for them.
    """
    check_values(options, is_cascade="model" not in given)
    check_label_has_one_role(options, in_effect=options)
    inputs = opened.open_inputs(given, options)
    spec = infer.spec(inputs, options)
    dataset = functools.partial(
        read.dataset, inputs, spec, _unspent(options, spec), graded=True, partial=False
    )
    data = dataset()
    if only_labelled and (data.labelled is not None or data.label_chance is not None):
        _check_labels_stand_for_all(data)
        data = _by_chance(dataset(only_labelled=True), data.kept.size)
    plausibility.check_not_grades(data)
    plausibility.check_label_base(data)
    plausibility.check_lone_columns(data)
    plausibility.check_not_reversed(data, data.models)
    return data


def _check_labels_stand_for_all(data: Dataset) -> None:
    every = np.ones(data.kept.size, bool)
    partly = Labelling(every if data.labelled is None else data.labelled, data.label_chance)
    if not partly.labelled.any():
        raise ValueError("no row has a label")
    if labelling.has_too_many(partly, every, data.clusters):
        raise ValueError(COMMANDS.worded(labelling.TOO_MANY))
    if (partly.chances == 0).any():
        raise ValueError("some rows had no chance of a label, so nothing can stand for them")
    columns = [x for model in _witnesses(data) for x in stages.scored(model, every.size)]
    if not labelling.is_refuted(partly, [*columns, data.weights], every, data.clusters):
        return
    if data.spec.is_cascade:
        raise ValueError(
            "the labels did not fall at random, as the outputs show; fit a cascade on rows that "
            "were drawn at random and all labelled"
        )
    raise ValueError(COMMANDS.worded(labelling.refusal(partly, "these rows")))


def _witnesses(data: Dataset) -> list[Outputs]:
    """The models whose outputs can show that the labels did not fall at random."""
    if not data.spec.is_cascade:
        model, reference = data.models["model"], data.models.get("reference")
        if judged_by(model, reference, has_labels=data.labels is not None) == "reference":
            return [model]  # the reference gives the labels, and so is blank just where they are
    return list(data.models.values())


def _by_chance(labelled: Dataset, rows: int) -> Dataset:
    """Each of these rows weighs as many as it stands for."""
    weights = labelled.weights
    if labelled.label_chance is not None:
        weights = (1 if weights is None else weights) / labelled.label_chance
    warning = f"{labelled.kept.size} of the {rows} rows have labels, and only those are used"
    return dataclasses.replace(
        labelled,
        weights=weights,
        labelled=None,
        label_chance=None,
        warnings=[*labelled.warnings, warning],
    )


def _unspent(options: ReadOptions, spec: Spec) -> ReadOptions:
    """The `Spec` says which column each of the `classes` names, so they are not given out twice."""
    models = [model for name, model in spec.models.items() if name != "reference"]
    if all(model.kind == LOG for model in models):  # no column took them; they name its answers
        return options
    return options | {"classes": None}


def read_by(
    spec: Spec, given: Mapping[str, object], options: ReadOptions, graded: bool = False
) -> Dataset:
    """For new rows. A log's own grades are read only if they are to be `graded`.

    A cascade's stages may hold only some of the rows.
    """
    check_values(options, spec.is_cascade)
    is_routing = spec.is_cascade and not graded
    if is_routing and options.get("align") == "shared":
        raise ValueError("route gives every row a line, so --align shared does not apply")
    check_label_has_one_role(options, in_effect=spec.options(options))
    options = spec.options(options)
    inputs = opened.open_inputs(given, options, spec)
    if options.get("align") == "shared" and (is_routing or len(inputs.by_name) < 2):
        options["align"] = "id"  # there are no rows to leave out

    data = read.dataset(inputs, spec, options, graded=graded, partial=spec.is_cascade)
    # Labels that were fitted as classes stay so, however badly the model has come to do on them.
    plausibility.check_not_grades(data, fitted_title=spec.reading.label_title)
    if not spec.is_cascade:  # a cascade gives a new answer the next free number, not its value
        plausibility.check_label_base(data)
    plausibility.check_lone_columns(data)
    # A fitted model that has come to contradict the labels is a finding, and no misreading.
    plausibility.check_not_reversed(data, data.models.keys() & {"reference"})
    return data
