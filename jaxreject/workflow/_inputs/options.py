"""Checks of the options that say how inputs are read."""

from jaxreject._core.choices import CHOICES
from jaxreject._core.spelling import spelling
from jaxreject.workflow._inputs.source import Sources
from jaxreject.workflow._inputs.spec import ReadOptions, is_model, kind_flag, listed, told_kind


def check_values(options: ReadOptions, is_cascade: bool) -> None:
    for name, value in options.items():
        if name not in ReadOptions.__annotations__:
            raise TypeError(f"unexpected keyword argument {name!r}")
        if name in CHOICES and value not in (None, *CHOICES[name]):
            raise ValueError(f"{name} must be one of {CHOICES[name]}, not {value!r}")
        if is_cascade and name.startswith("reference") and value is not None:
            raise ValueError(f"a cascade has no reference; leave out {name}")


def check_label_has_one_role(given: ReadOptions, in_effect: ReadOptions) -> None:
    """One of the two may be a saved file's, but an option that is `given` must not be in vain."""
    if given.get("ignore_label") is None and given.get("other_label") is None:
        return
    ignored, others = in_effect.get("ignore_label"), listed(in_effect.get("other_label"))
    if ignored is not None and str(ignored) in map(spelling, others):
        raise ValueError(
            f"the label {ignored} cannot be both padding and out of scope; leave out "
            "--ignore-label or --other-label"
        )


def check_have_a_use(options: ReadOptions, sources: Sources) -> None:
    """An option about a distribution must not be given in vain, for a log."""
    logs = {name for name, source in sources.items() if source.log}
    distributions = set(filter(is_model, sources)) - logs
    if "model" not in sources and options.get("kind") and not distributions:
        raise ValueError("every stage is a prediction log, which has no kind; leave out --kind")
    if options.get("reference_classes") is not None and "reference" not in distributions:
        raise ValueError("--reference-classes needs a reference with a column for each class")
    for name in ("model", "reference"):
        if name in logs and told_kind(name, options):
            raise ValueError(
                f"{sources[name].name} is a prediction log, which has no kind; leave out "
                f"{kind_flag(name)}"
            )
