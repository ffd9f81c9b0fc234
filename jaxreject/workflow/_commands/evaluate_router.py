"""How a saved cascade does on new rows."""

from typing import Any

import numpy as np

from jaxreject import cascades
from jaxreject.monitoring import Evaluation
from jaxreject.workflow._commands import arguments, route
from jaxreject.workflow._frontend import COMMANDS
from jaxreject.workflow._inputs import stages
from jaxreject.workflow._inputs.dataset import Dataset
from jaxreject.workflow._inputs.router_log import Logged
from jaxreject.workflow._inputs.spec import LOG
from jaxreject.workflow._saved.router import Router


def evaluated(router: Router, log: Logged | None, data: Dataset, **watch: Any) -> Evaluation:
    """The rows were read from its own `log`, or else from its models' outputs."""
    rows = route.new_rows(router, data, None if log is None else log.stages)
    known, audited = rows.known, None
    if log is not None:
        in_log = data.kept if data.anchor.origin is None else data.anchor.origin[data.kept]
        known, audited = log.called[in_log], log.audited[in_log]
        rows = rows._replace(outputs=_without_stand_ins(rows.outputs, known))

    # Drift goes by a log's answers as they were written, and by a distribution's classes.
    models = router._spec.models
    logs = [
        stage for stage in router._stages if stage.key in models and models[stage.key].kind == LOG
    ]
    result = cascades.evaluate(
        router._choice,
        rows.outputs,
        stages.losses(data, rows.columns),
        errors=stages.errors(data, rows.columns),
        known=known,
        labels=data.labels,
        weights=data.weights,
        groups=data.groups,
        clusters=arguments.clusters(data),
        answers=stages.written_answers(data, logs),
        class_names=data.vocabulary.names(),
        frontend=COMMANDS,
        audited=audited,
        **arguments.labelling(data),
        **watch,
    )
    return result._replace(warnings=rows.warnings + result.warnings)


def _without_stand_ins(outputs: cascades.Stages, called: np.ndarray) -> cascades.Stages:
    """A model that was not called is blank in a log, which would read as a failed call."""
    return outputs._replace(score=np.where(called, outputs.score, 0))
