"""Write the files that an installation consists of."""

import os
import re
import sys
import tempfile
from pathlib import Path

from scx_policies.errors import ScxError

# -I: no folder or variable of the caller's decides what root imports.
SCXCTL = (sys.executable, "-I", "-m", "pyctl")


def template(name: str, **values: str) -> str:
    """A file of this package, with each `@KEY@` filled in."""
    text = Path(__file__).with_name(name).read_text()
    return re.sub("@([A-Z]+)@", lambda key: values[key[1]], text)


def library_path() -> str:
    """Where this user finds a newer libbpf, which the installed command will need too."""
    folders = os.environ.get("LD_LIBRARY_PATH", "").split(":")
    return next((f for f in folders if f.startswith("/") and Path(f, "libbpf.so.1").exists()), "")


def put(path: Path, text: str, mode: int = 0o644) -> None:
    """Replace `path` in one step, so that nothing ever runs half of it."""
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=path.parent, prefix=".") as scratch:
            draft = Path(scratch, path.name)
            draft.write_bytes(os.fsencode(text))
            draft.chmod(mode)
            draft.replace(path)
    except OSError as error:
        fix = "Run it with sudo." if isinstance(error, PermissionError) else "Check that path."
        raise ScxError(f"cannot write {path}: {error.strerror}", fix) from None
