"""`ClipLoader` under the real Lightning."""

from dataclasses import replace
from itertools import islice

import pytest
import torch

from avsync import References, StateError
from tests.support.media import video
from tests.support.training import SPEC, clips, loader, on_ranks, records, seen, uneven_loader

lightning = pytest.importorskip("lightning")
pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore")]

STEPS_AN_EPOCH = 3


class Model(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.layer = torch.nn.Linear(16, 1)
        self.trained, self.validated = [], []

    def training_step(self, batch, number):
        self.batch = batch
        self.trained.append(clips(batch))
        loss = self.layer(batch.as_float(dtype=self.dtype)).mean()
        self.log("loss", loss, on_epoch=True)
        return loss

    def on_validation_start(self):
        self.validated.append([])

    def validation_step(self, batch, number):
        self.validated[-1].append(clips(batch))

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.1)


def trainer(ranks=1, **options):
    quiet = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False}
    return lightning.Trainer(
        accelerator="cpu",
        devices=ranks,
        strategy="ddp" if ranks > 1 else "auto",
        enable_checkpointing="callbacks" in options,
        **quiet,
        **options,
    )


def fit(ranks, *, validate=False, resume=None, save=None, checkpoints=None, **options):
    """What each rank trained on. The loaders are older than the process group, as is usual."""

    def run(rank, join):
        model, training = Model(), loader(2 * STEPS_AN_EPOCH * ranks)
        validation = loader(records(1), 4, evaluate=True) if validate else None
        join()
        if checkpoints:
            options["callbacks"] = [lightning.pytorch.callbacks.ModelCheckpoint(**checkpoints)]
        fitting = trainer(ranks, **options)
        fitting.fit(model, training, validation, ckpt_path=resume)
        if save:
            fitting.save_checkpoint(save)
        return model.trained

    return on_ranks(ranks, run) if ranks > 1 else [run(0, lambda: None)]


def unbroken(ranks, steps=None):
    """Three epochs by a plain loop."""
    size = 2 * STEPS_AN_EPOCH * ranks
    loaders = [loader(size, rank=rank, world_size=ranks) for rank in range(ranks)]
    return [[clips(b) for _ in range(3) for b in list(one)[:steps]] for one in loaders]


@pytest.mark.parametrize(
    ("ranks", "validate", "until"),
    [
        (1, False, {"max_epochs": 3}),
        (1, True, {"max_epochs": 3}),
        (1, False, {"max_steps": 9}),
        (1, True, {"max_steps": 9}),
        (2, True, {"max_epochs": 3}),
    ],
    ids=str,
)
@pytest.mark.parametrize(
    ("when", "steps"),
    [({"every_n_train_steps": 1}, (2, 4, 6)), ({}, (3, 6))],
    ids=["after a step", "after an epoch"],
)
def test_a_resumed_run_sees_the_batches_of_an_unbroken_one(
    tmp_path, ranks, validate, until, when, steps
):
    checkpoints = {"dirpath": tmp_path, "filename": "{step}", "save_top_k": -1, **when}
    whole = fit(ranks, validate=validate, checkpoints=checkpoints, **until)
    assert whole == unbroken(ranks)
    for step in steps:
        rest = fit(ranks, validate=validate, resume=tmp_path / f"step={step}.ckpt", **until)
        assert rest == [batches[step:] for batches in whole], step


@pytest.mark.parametrize(("ranks", "step"), [(1, 2), (1, 3), (1, 4), (2, 4)])
def test_a_run_that_max_steps_stopped_goes_on_where_it_was(tmp_path, ranks, step):
    first = fit(ranks, max_steps=step, save=tmp_path / "last.ckpt")
    rest = fit(ranks, max_steps=9, resume=tmp_path / "last.ckpt")
    assert [a + b for a, b in zip(first, rest, strict=True)] == unbroken(ranks)


@pytest.mark.parametrize("validate", [False, True])
def test_shortened_epochs_resume(tmp_path, validate):
    until = {"max_epochs": 3, "validate": validate}
    checkpoints = {"dirpath": tmp_path, "filename": "{step}", "save_top_k": -1}
    (whole,) = fit(1, limit_train_batches=2, checkpoints=checkpoints, **until)
    assert [whole] == unbroken(1, steps=2)
    for step in (2, 4):
        resume = tmp_path / f"step={step}.ckpt"
        assert fit(1, limit_train_batches=2, resume=resume, **until) == [whole[step:]], step


@pytest.mark.parametrize("validate", [False, True])
@pytest.mark.parametrize("when", [{"every_n_train_steps": 1}, {}], ids=["step", "epoch"])
def test_shortened_epochs_resume_under_max_steps(tmp_path, validate, when):
    until = {"max_steps": 6, "limit_train_batches": 2, "validate": validate}
    checkpoints = {"dirpath": tmp_path, "filename": "{step}", "save_top_k": -1, **when}
    (whole,) = fit(1, checkpoints=checkpoints, **until)
    assert [whole] == unbroken(1, steps=2)
    for step in (1, 2, 3, 4) if when else (2, 4):
        assert fit(1, resume=tmp_path / f"step={step}.ckpt", **until) == [whole[step:]], step


@pytest.mark.parametrize("step", [1, 2, 3])
def test_so_does_a_run_of_shortened_epochs_that_max_steps_stopped(tmp_path, step):
    (first,) = fit(1, max_steps=step, limit_train_batches=2, save=tmp_path / "last.ckpt")
    (rest,) = fit(1, max_steps=6, limit_train_batches=2, resume=tmp_path / "last.ckpt")
    assert [first + rest] == unbroken(1, steps=2)


@pytest.mark.parametrize("options", [{}, {"draw_by_length": True}], ids=str)
def test_no_epoch_of_a_mixture_with_buckets_is_cut_short(options):
    model, plain = Model(), uneven_loader(**options)
    trainer(max_epochs=5).fit(model, uneven_loader(**options))
    assert model.trained == [batch for _ in range(5) for batch in seen(plain)]
    assert sum(map(len, model.trained)) == 50


@pytest.mark.parametrize("until", [{"max_epochs": 1}, {"max_steps": 2}], ids=str)
def test_a_changed_manifest_is_noticed(tmp_path, until):
    def resume(training):
        model = Model()
        trainer(max_epochs=2).fit(model, training, ckpt_path=tmp_path / "last.ckpt")
        return model.trained

    saving = lightning.pytorch.callbacks.ModelCheckpoint(tmp_path, "last")
    trainer(callbacks=[saving], **until).fit(Model(), loader(6))
    with pytest.raises(StateError, match="manifest was 6 records.*strict_resume=False"):
        resume(loader(8))
    assert {clip[0] for batch in resume(loader(8, strict_resume=False)) for clip in batch} > {6, 7}


def test_between_epochs_the_batch_size_may_change(tmp_path):
    saving, model = lightning.pytorch.callbacks.ModelCheckpoint(tmp_path, "last"), Model()
    trainer(callbacks=[saving], max_epochs=1).fit(Model(), loader(6))
    trainer(max_epochs=2).fit(model, loader(6, 3), ckpt_path=tmp_path / "last.ckpt")
    assert model.trained == seen(islice(loader(6, 3, endless=True), 2, 4))


@pytest.mark.parametrize(("before", "after"), [(1, 4), (4, 1)])
def test_an_elastic_run_with_another_batch_size_loses_no_record(tmp_path, before, after):
    first, rest = Model(), Model()
    options = {"filename": "{step}", "every_n_train_steps": 2, "save_top_k": -1}
    saving = lightning.pytorch.callbacks.ModelCheckpoint(tmp_path, **options)
    trainer(callbacks=[saving], max_epochs=1).fit(first, loader(12, before, elastic=True))
    resumed = loader(12, after, elastic=True)
    trainer(max_epochs=2).fit(rest, resumed, ckpt_path=tmp_path / "step=2.ckpt")
    records = [clip[0] for batch in first.trained[:2] + rest.trained for clip in batch]
    assert sorted(records[:12]) == sorted(records[12:]) == list(range(12))


def test_every_validation_sees_the_same_windows():
    model, validation = Model(), loader(records(1), evaluate=True)
    trainer(max_epochs=2, limit_val_batches=3).fit(model, loader(2), validation)
    sanity_check, first, second = model.validated
    assert first == second and len(first) == 3 and sanity_check == first[:2]


def test_true_bfloat16():
    references = [{"type": "video", "path": video("mp4_25")}]
    items = [replace(record, references=references) for record in records(4, missing=[1])]
    spec = replace(SPEC, sample_rate=16_000, references=References(max_seconds=0.1))
    model = Model()
    trainer(max_epochs=1, precision="bf16-true").fit(model, loader(items, 4, spec=spec))
    batch = model.batch
    assert (batch.audio.dtype, batch.video.dtype) == (torch.bfloat16, torch.uint8)
    assert len(batch.plans) == len(batch.references) == 4 and len(batch.failures) == 1


def test_an_elastic_run_resumes_on_other_ranks_with_the_same_steps(tmp_path):
    def run(ranks, join, resume=None, **options):
        model, training = Model(), loader(12, 4 // ranks, elastic=True)
        join()
        fitting = trainer(ranks, **options)
        fitting.fit(model, training, ckpt_path=resume)
        fitting.save_checkpoint(tmp_path / "last.ckpt")
        return model.trained

    first = on_ranks(2, lambda rank, join: run(2, join, max_steps=4))
    rest = run(1, lambda: None, tmp_path / "last.ckpt", max_steps=8)
    whole = seen(islice(loader(12, 4, elastic=True, endless=True), 8))
    assert [a + b for a, b in zip(*first, strict=True)] + rest == whole
