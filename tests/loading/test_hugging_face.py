"""`ClipLoader` and `ClipDataset` under the real Trainer and Accelerate."""

from itertools import islice

import pytest
import torch

import avsync
from tests.support.training import SPEC, clips, loader, on_ranks, records, seen, uneven_loader

accelerate = pytest.importorskip("accelerate")
transformers = pytest.importorskip("transformers")
pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore")]

Trainer = transformers.Trainer  # imported once here, and not by each rank
STEPS_AN_EPOCH = 4


class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = torch.nn.Linear(16, 1)

    def forward(self, video, return_loss=True, **others):
        return {"loss": self.layer(video / 255).square().mean()}


def arguments(folder, **options):
    quiet = {"report_to": "none", "disable_tqdm": True, "logging_strategy": "no"}
    return transformers.TrainingArguments(str(folder), use_cpu=True, **quiet, **options)


def trained_on(training, folder, checkpoint=None, **options):
    """The batches that the Trainer takes. Unless it resumes, it saves after every step."""
    trained = []

    class ClipTrainer(Trainer):
        def get_train_dataloader(self):
            return training

        def compute_loss(self, model, batch, **options):
            trained.append(clips(batch))
            return super().compute_loss(model, batch.to(self.args.device), **options)

    saving = {"save_strategy": "no"} if checkpoint else {"save_steps": 1}
    trainer = ClipTrainer(Model(), arguments(folder, **saving, **options))
    trainer.train(resume_from_checkpoint=checkpoint)
    return trained


def unbroken(ranks):
    size = 2 * STEPS_AN_EPOCH * ranks
    loaders = [loader(size, rank=rank, world_size=ranks) for rank in range(ranks)]
    return [seen(one) + seen(one) + seen(one) for one in loaders]


@pytest.mark.parametrize("ranks", [1, 2])
def test_the_trainer_takes_a_dataset_with_collate(tmp_path, ranks):
    def run(rank, join):
        join()
        model, dataset = Model(), avsync.ClipDataset(records(8), SPEC)
        before = model.layer.weight.clone()
        options = arguments(tmp_path, per_device_train_batch_size=2, num_train_epochs=1)
        trainer = Trainer(model, options, avsync.collate, dataset, eval_dataset=dataset)
        steps = trainer.train().global_step
        return steps, model.layer.weight.equal(before), trainer.evaluate()["eval_loss"] > 0

    assert on_ranks(ranks, run) == [(4 // ranks, False, True)] * ranks


@pytest.mark.parametrize(("ranks", "accumulation"), [(1, 1), (1, 2), (2, 1)])
def test_the_trainer_resumes_a_loader_exactly(tmp_path, ranks, accumulation):
    def run(rank, join):
        join()

        def train(checkpoint=None):
            training = loader(2 * STEPS_AN_EPOCH * ranks, num_workers=1 if checkpoint else 0)
            options = {"num_train_epochs": 3, "gradient_accumulation_steps": accumulation}
            return trained_on(training, tmp_path, checkpoint, **options)

        return train(), {n: train(f"{tmp_path}/checkpoint-{n // accumulation}") for n in (2, 4, 6)}

    for (whole, rests), expected in zip(on_ranks(ranks, run), unbroken(ranks), strict=True):
        assert whole == expected
        assert rests == {done: whole[done:] for done in rests}


def test_the_trainer_cuts_no_epoch_of_a_mixture_with_buckets_short(tmp_path):
    def run(rank, join):
        whole = trained_on(uneven_loader(), tmp_path, num_train_epochs=4)
        rest = trained_on(
            uneven_loader(), tmp_path, f"{tmp_path}/checkpoint-11", num_train_epochs=4
        )
        return whole, rest

    ((whole, rest),), plain = on_ranks(1, run), uneven_loader()
    assert whole == [batch for _ in range(4) for batch in seen(plain)] and rest == whole[11:]


@pytest.mark.parametrize("step", [2, STEPS_AN_EPOCH])
def test_the_trainer_notices_another_run(tmp_path, step):
    def run(rank, join):
        def resume(training, **options):
            checkpoint = f"{tmp_path}/checkpoint-{step}"
            return trained_on(training, tmp_path, checkpoint, max_steps=step + 1, **options)

        trained_on(loader(8), tmp_path, max_steps=step)
        with pytest.raises(avsync.StateError, match="manifest was 8 records.*ignore_data_skip"):
            resume(loader(7))
        with pytest.raises(avsync.StateError, match="step count"):
            resume(loader(8, 4, elastic=True))
        assert resume(loader(7, strict_resume=False)) and resume(loader(7), ignore_data_skip=True)
        assert resume(loader(8), restore_callback_states_from_checkpoint=True)

    on_ranks(1, run)


@pytest.mark.parametrize("ranks", [1, 2])
def test_accelerate_resumes_by_state_or_by_skipping(tmp_path, ranks):
    def run(rank, join):
        join()

        def start():
            accelerator, model = accelerate.Accelerator(cpu=True), Model()
            optimizer = torch.optim.SGD(model.parameters(), 0.1)
            parts = accelerator.prepare(model, optimizer, loader(2 * STEPS_AN_EPOCH * ranks))
            accelerator.register_for_checkpointing(parts[2])
            return accelerator, *parts

        accelerator, model, optimizer, batches = start()
        whole, rests = [], []
        for batch in (batch for _ in range(3) for batch in batches):
            accelerator.backward(model(**batch.to(accelerator.device))["loss"])
            optimizer.step()
            whole.append(clips(batch))
            accelerator.save_state(tmp_path / str(len(whole)))
        accelerator.wait_for_everyone()

        for done in (2, 4, 7):
            epoch, skipped = divmod(done, STEPS_AN_EPOCH)
            for restore, skip in [(True, False), (False, True), (True, True)]:
                accelerator, _, _, batches = start()
                if restore:
                    accelerator.load_state(tmp_path / str(done))
                else:
                    batches.set_epoch(epoch)
                first = accelerator.skip_first_batches(batches, skipped) if skip else batches
                rests.append((done, seen(first) + seen(islice(batches, 1))))
        return whole, rests

    for (whole, rests), expected in zip(on_ranks(ranks, run), unbroken(ranks), strict=True):
        assert whole == expected
        for done, rest in rests:
            assert rest == whole[done : (done // STEPS_AN_EPOCH + 1) * STEPS_AN_EPOCH + 1]


def test_skipping_a_whole_epoch_leads_to_the_next():
    def run(rank, join):
        batches = loader(2 * STEPS_AN_EPOCH)
        return seen(accelerate.skip_first_batches(batches, STEPS_AN_EPOCH)), seen(batches)

    assert on_ranks(1, run) == [([], unbroken(1)[0][STEPS_AN_EPOCH : 2 * STEPS_AN_EPOCH])]
