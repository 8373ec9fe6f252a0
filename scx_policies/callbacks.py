"""One-line hooks for frameworks. Each names the training thread and marks every optimiser step."""

import importlib
import sys
from typing import Any

from scx_policies.naming import name_thread
from scx_policies.steps import step

_LIGHTNINGS = ("lightning.pytorch", "pytorch_lightning")


def lightning_callback() -> Any:
    """For `lightning.Trainer(callbacks=[...])`, or the one in `pytorch_lightning`."""
    # Each package refuses the other's callbacks, so derive from whichever the script imported.
    packages = [name for name in _LIGHTNINGS if name in sys.modules] or _LIGHTNINGS[:1]
    bases = [importlib.import_module(name).Callback for name in packages]
    return type("ScxStepMarks", (_Lightning, *bases), {})()


def huggingface_callback() -> Any:
    """For `transformers.Trainer(callbacks=[...])`."""
    base = importlib.import_module("transformers").TrainerCallback
    return type("ScxStepMarks", (_HuggingFace, base), {})()


class _Lightning:
    _marked_step = 0

    def on_train_start(self, trainer: Any, *_: Any) -> None:
        name_thread()
        self._marked_step = trainer.global_step

    def on_train_batch_end(self, trainer: Any, *_: Any) -> None:
        # Batches that accumulate gradients do not advance it. Nor does a loop with no optimiser.
        if trainer.global_step != self._marked_step or not trainer.optimizers:
            self._marked_step = trainer.global_step
            step()

    def __reduce__(self) -> tuple[Any, ...]:  # ddp_spawn sends callbacks to its processes
        return lightning_callback, ()


class _HuggingFace:
    def on_train_begin(self, *_: Any, **__: Any) -> None:
        name_thread()

    def on_step_end(self, *_: Any, **__: Any) -> None:
        step()

    def __reduce__(self) -> tuple[Any, ...]:
        return huggingface_callback, ()
