"""The `columns` options of a pair, whose source and reference may be text tables with different layouts."""

from pathlib import Path
from typing import NamedTuple

from pcreg.formats.registry import get_format
from pcreg.formats.table_header import parse_columns_option


class PairColumns(NamedTuple):
    """The `columns` argument of `read_scan` for each scan."""

    source: str | None = None
    reference: str | None = None

    def restrict_to_tables(self, source_path: Path, reference_path: Path) -> PairColumns:
        """Drop the names of a scan whose format ignores them."""
        return PairColumns(
            self.source if _is_table(source_path) else None, self.reference if _is_table(reference_path) else None
        )


def parse_pair_columns(columns: str | None, source_columns: str | None, reference_columns: str | None) -> PairColumns:
    """`columns` applies to each scan that has no option of its own. Raises OptionError for an invalid list."""
    for names in (columns, source_columns, reference_columns):
        if names is not None:
            parse_columns_option(names)
    return PairColumns(source_columns or columns, reference_columns or columns)


def _is_table(path: Path) -> bool:
    file_format = get_format(path)
    return file_format is not None and file_format.is_table
