"""The one-line hooks, against the real frameworks. Run by `make test-frameworks`."""

import importlib
import pickle
from pathlib import Path

import pytest
import torch

import scx_policies
from scx_policies import steps

BATCHES = 8


def steps_marked():
    return steps._words[steps.COUNT_WORD] if steps._words else 0


@pytest.fixture
def names():
    """The thread's name at each forward pass."""
    with scx_policies.named("unnamed"):
        yield []


def forward(layer, batch, names):
    names.append(Path("/proc/thread-self/comm").read_text().strip())
    return layer(batch).square().mean()


def batches(**options):
    return torch.utils.data.DataLoader(torch.ones(BATCHES * 2, 4), batch_size=2, **options)


def test_a_data_loader(names):
    before, layer = steps_marked(), torch.nn.Linear(4, 1)
    loader = scx_policies.marked(batches(num_workers=1))
    assert isinstance(loader, torch.utils.data.DataLoader)
    assert (len(loader), loader.batch_size) == (BATCHES, 2)
    for batch in loader:
        forward(layer, batch, names).backward()
    assert (steps_marked() - before, set(names)) == (BATCHES, {"trainer_main"})


@pytest.mark.parametrize("package", ["lightning.pytorch", "pytorch_lightning"])
@pytest.mark.parametrize("accumulate", [1, 4])
def test_lightning(package, accumulate, names, tmp_path):
    lightning = importlib.import_module(package)

    class Model(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.layer = torch.nn.Linear(4, 1)

        def training_step(self, batch):
            return forward(self.layer, batch, names)

        def validation_step(self, batch):
            return self.layer(batch)

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), lr=0.01)

    before = steps_marked()
    trainer = lightning.Trainer(
        callbacks=[pickle.loads(pickle.dumps(scx_policies.lightning_callback()))],
        max_epochs=2,
        accumulate_grad_batches=accumulate,
        default_root_dir=tmp_path,
    )
    trainer.fit(Model(), batches(), batches())
    assert steps_marked() - before == trainer.global_step == 2 * BATCHES // accumulate
    assert set(names) == {"trainer_main"}


@pytest.mark.parametrize("accumulate", [1, 4])
def test_hugging_face(accumulate, names, tmp_path):
    import transformers

    class Model(torch.nn.Linear):
        def forward(self, x):
            return {"loss": forward(super().forward, x, names)}

    before = steps_marked()
    trainer = transformers.Trainer(
        Model(4, 1),
        transformers.TrainingArguments(
            output_dir=tmp_path,
            num_train_epochs=2,
            per_device_train_batch_size=2,
            gradient_accumulation_steps=accumulate,
            report_to="none",
        ),
        train_dataset=[{"x": torch.ones(4)}] * (BATCHES * 2),
        callbacks=[scx_policies.huggingface_callback()],
    )
    trainer.train()
    assert steps_marked() - before == trainer.state.global_step == 2 * BATCHES // accumulate
    assert set(names) == {"trainer_main"}
