"""The kernel's classifier by itself, which loads faster than the engine and on any kernel."""

import contextlib
import hashlib
from pathlib import Path

from pyctl import compiler
from pyctl.bpf import BpfObject
from pyctl.classify import kernel
from support.objects import compiled

_HEADERS = sorted([compiler.SOURCES / "rules.h", *compiler.SOURCES.glob("classify*.h")])
_DIGEST = hashlib.sha256(b"".join(map(Path.read_bytes, _HEADERS))).hexdigest()
OBJECT = compiled(Path(__file__).with_name("classifier.bpf.c"), f"HEADERS_{_DIGEST}")


class Classifier:
    def __init__(self, loaded):
        self.loaded, self.maps = loaded, loaded.maps
        self._links = {name: loaded.attach(name) for name in (*kernel.HOOKS, "on_switch")}

    @contextlib.contextmanager
    def missing(self, hook):
        self._links[hook].close()
        try:
            yield
        finally:
            self._links[hook] = self.loaded.attach(hook)

    def install(self, policy):
        kernel.install(self.loaded, policy)
        self.policy = policy

    def scan(self):
        return {seen.tid: seen for seen in kernel.scan(self.loaded.programs[kernel.SCAN])}

    def classes(self, *puppets):
        seen = self.scan()
        return [self.policy.class_names[seen[puppet.tid].class_] for puppet in puppets]

    def follow(self, *puppets):
        """Start their logs afresh."""
        for puppet in puppets:
            self.maps["logs"][puppet.tid] = self.maps["logs"].Value()

    def log(self, puppet):
        return self.maps["logs"][puppet.tid]


@contextlib.contextmanager
def running_classifier():
    with BpfObject(OBJECT) as loaded:
        loaded.load()
        yield Classifier(loaded)
