"""The generated tables, and where they stand in the manual."""

import re

from tests.kernels.audit import counts, instructions, machine_code, sectors
from tests.support.helpers import ROOT

PAGE = ROOT / "docs" / "gpu.md"
TABLES = {
    "counts": counts,
    "machine code": machine_code,
    "sectors": sectors,
    "instructions": instructions,
}


def table_in(page, name):
    return re.search(rf"^<!-- make audit: {name} -->\n\n((?:\|.*\n)*)", page, re.MULTILINE)


def write_table(name, gpu):
    columns = TABLES[name].COLUMNS
    rows = columns, ["---"] * len(columns), *TABLES[name].rows(gpu)
    return "".join(f"| {' | '.join(row)} |\n" for row in rows)
