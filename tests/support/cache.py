"""The cache that checkouts share. Everything in it is named after all that went into it."""

import hashlib
import os
import pickle
import uuid
from pathlib import Path

_USERS = os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache"
FOLDER = Path(os.environ.get("CUVISION_DEV_CACHE") or Path(_USERS, "cuvision-dev"))


def cached(compute, *inputs):
    """What `compute` gives, which must depend only on `inputs`."""
    file = FOLDER / "compilers" / hashlib.sha256(repr(inputs).encode()).hexdigest()
    if file.exists():
        return pickle.loads(file.read_bytes())
    result = compute()
    file.parent.mkdir(parents=True, exist_ok=True)
    draft = file.with_suffix(f".{uuid.uuid4().hex}")
    draft.write_bytes(pickle.dumps(result))
    draft.replace(file)
    return result
