"""Write the tables of docs/gpu.md anew. Run it under the emulator."""

import cupy

from tests.kernels.audit.tables import PAGE, TABLES, table_in, write_table
from tests.support.helpers import Backend

page = PAGE.read_text("utf-8")
for name in TABLES:
    span = table_in(page, name).span(1)
    page = page[: span[0]] + write_table(name, Backend(cupy)) + page[span[1] :]
PAGE.write_text(page, "utf-8")
