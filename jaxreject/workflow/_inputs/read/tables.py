"""The columns of a table that were fitted. An input that the fit never saw goes by its titles."""

from jaxreject._core.logs import GRADES
from jaxreject.workflow._formats.table import Table, is_null
from jaxreject.workflow._inputs import columns, names
from jaxreject.workflow._inputs.distributions import Expected
from jaxreject.workflow._inputs.opened import Input
from jaxreject.workflow._inputs.page import Page, page_of
from jaxreject.workflow._inputs.source import Source
from jaxreject.workflow._inputs.spec import LOG, MARKS, ModelSpec, Spec, is_model


def source(entry: Input, table: Table, spec: Spec, graded: bool) -> Source:
    page = _page(entry, table, spec)
    if entry.name == "labels":
        as_text = True if "labels" in spec.reading.words else None
        return columns.labels(page, as_text)
    if entry.name == "features":
        return columns.features(page, spec.feature_names or ())
    if entry.name in MARKS:
        return columns.marks(page, entry.name)

    fitted = spec.expected(entry.name)
    stated = names.stated_roles(page.key, page.titles, table.name)
    if stated:
        return _log(page, stated, fitted, graded)
    if entry.purpose == "extra":
        return columns.score(page, "extra score")
    if fitted.score_role:
        return _scored_log(page, fitted.score_role, fitted, graded)
    if fitted.is_unscored and not page.key:
        return _unscored_log(page, fitted, graded)
    return _outputs(entry, page, spec)


def _page(entry: Input, table: Table, spec: Spec) -> Page:
    fitted = spec.expected(entry.name)
    class_names = spec.class_names or []
    spare = set(spec.beside) - set(class_names) - set(spec.feature_names or ())
    if len(class_names) == 1 and not is_model(entry.name):
        class_names = []  # a lone column's title, such as target, may be the labels' too
    return page_of(
        entry,
        table,
        saved_key=entry.saved_key(spec),
        saved_titles=[*fitted.roles.values(), *fitted.grades.values()],
        class_titles=[spec.reading.aliases.get(entry.name, {}), class_names],
        spare_titles=spare,
    )


def _outputs(entry: Input, page: Page, spec: Spec) -> Source:
    """A distribution, or whatever a reference or a key picks. Later checks refuse a wrong one."""
    fitted = spec.expected(entry.name)
    is_votes = bool(fitted.titles) and fitted.kind == "counts"
    expected = Expected(
        titles=fitted.titles or (),
        key=entry.saved_key(spec),
        may_omit=is_votes or entry.name in spec.reading.top_few,
    )
    may_be_answers = entry.name == "reference" or (entry.purpose == "stage" and fitted.kind == LOG)
    return columns.outputs(page, needs_score=not may_be_answers, expected=expected)


def _log(page: Page, roles: dict[str, str], fitted: ModelSpec, graded: bool) -> Source:
    """To decide by a saved score, grades are not read: new rows may not have them yet."""
    if not graded and not fitted.is_unscored:
        roles = {role: key for role, key in roles.items() if role not in GRADES}
    as_text = fitted.words if "prediction" in fitted.roles else None
    return columns.log(page, roles, as_text)


def _scored_log(page: Page, role: str, fitted: ModelSpec, graded: bool) -> Source:
    """It needs only its score. If no column is known as that, it must have just one of numbers."""
    titles = names.titled_roles(page.key, page.titles)
    if page.key is None:
        titles |= _at_hand({role: None}, page.titles)
        titles |= {name: x for name, x in fitted.roles.items() if x and x in page.titles}
    if role not in titles:
        return columns.score(page, role)
    roles = {name: titles[name] for name in (role, "prediction", "price") if name in titles}
    return _log(page, roles | _grades(page, fitted, graded), fitted, graded)


def _unscored_log(page: Page, fitted: ModelSpec, graded: bool) -> Source:
    """Its fitted columns, or else its only one. Among several, none is guessed."""
    page = page._replace(sheet=page.sheet.beside([]))
    filled = columns.filled_columns(page.table, page.free or page.sheet.data)
    roles = _at_hand(fitted.roles, [page.titles[i] for i in filled])
    if not roles.keys() - {"price"}:
        if len(filled) != 1:
            listed = page.sheet.listed(filled)
            raise ValueError(f"{page.table.name}: pick the answers as FILE:COLUMN from {listed}")
        title = page.titles[filled[0]]
        roles = {"correct" if names.is_correctness(title) else "prediction": title}
    return _log(page, roles | _grades(page, fitted, graded) | roles, fitted, graded)


def _grades(page: Page, fitted: ModelSpec, graded: bool) -> dict[str, str]:
    """The column that says how the model did, if it is wanted and holds anything."""
    if not graded:
        return {}
    grades = _at_hand(fitted.grades, page.titles)
    if page.key or not grades:
        titled = names.titled_roles(page.key, page.titles)
        grades = {role: title for role, title in titled.items() if role == "correct"}
    by_title = dict(zip(page.titles, page.table.columns, strict=True))
    return {role: title for role, title in grades.items() if not is_null(by_title[title])}


def _at_hand(roles: dict[str, str | None], titles: list[str]) -> dict[str, str]:
    """The roles whose columns are among the titles. One from a dict is titled as its role."""
    titled = {role: title or role for role, title in roles.items()}
    return {role: title for role, title in titled.items() if title in titles}
