"""Which columns of a table an input means, when nothing is known of it but its titles and types."""

from jaxreject.workflow._formats.table import Table
from jaxreject.workflow._inputs import columns, names
from jaxreject.workflow._inputs.opened import Input
from jaxreject.workflow._inputs.page import page_of
from jaxreject.workflow._inputs.source import Source
from jaxreject.workflow._inputs.spec import MARKS


def source(entry: Input, table: Table) -> Source:
    page = page_of(entry, table)
    if entry.name == "labels":
        return columns.labels(page)
    if entry.name == "features":
        return columns.features(page)
    if entry.name in MARKS:
        return columns.marks(page, entry.name)
    stated = names.stated_roles(page.key, page.titles, table.name)
    if stated:
        return columns.log(page, stated)
    if entry.purpose == "extra":
        return columns.score(page, "extra score")
    return columns.outputs(page, needs_score=entry.name == "model")
