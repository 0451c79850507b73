"""A batch's memory is filled again, but never while anything can still see it."""

import multiprocessing
from dataclasses import replace
from multiprocessing.reduction import ForkingPickler

import pytest
import torch

from avsync.loading.workers import transfer
from tests.support.media import numbers, video
from tests.support.training import SPEC, loader

LARGE = replace(SPEC, num_frames=12, size=(96, 160), crop="center")  # over a megabyte a batch
WORKERS = {
    "none": {},
    "thread": {"num_workers": 1, "workers": "threads"},
    "process": {"num_workers": 1},
}
kept_in_the_worker = []


def batches(count=24, **options):
    return loader([video("mp4_25")] * 2 * count, spec=LARGE, **options)


def is_true(frames, plan):
    return numbers(frames) == list(plan.frame_indices)


def shared_files():
    with open("/proc/self/maps") as maps:
        return {line.split()[4] for line in maps if " /dev/shm/#" in line}


def test_a_few_blocks_serve_a_whole_run():
    before, seen = shared_files(), set()
    for batch in batches(num_workers=1):
        seen |= shared_files() - before
        assert all(map(is_true, batch.video, batch.plans))
    assert 1 < len(seen) <= 12  # without reuse, 24 for the pictures alone


@pytest.mark.parametrize("options", WORKERS.values(), ids=WORKERS)
def test_views_that_the_user_holds_are_never_overwritten(options):
    held = [
        (batch.video[1].numpy()[::2], batch.plans[1])
        for step, batch in enumerate(batches(**options))
        if step % 3 == 0
    ]
    for view, plan in held:
        assert numbers(torch.from_numpy(view)) == list(plan.frame_indices[::2])


@pytest.mark.parametrize("options", WORKERS.values(), ids=WORKERS)
def test_nor_is_a_view_of_a_tensor_that_was_then_sent_to_another_process(options):
    held = []
    for batch in batches(8, **options):
        held.append((batch.video.numpy(), batch.plans))
        ForkingPickler.loads(ForkingPickler.dumps(batch.video))  # as a queue does
    for view, plans in held:
        assert all(map(is_true, torch.from_numpy(view), plans))


def keep_and_check_the_first(clip, rng):
    if not kept_in_the_worker:
        kept_in_the_worker.extend([clip.video, clip.plan])
    clip.text = str(is_true(*kept_in_the_worker))
    return clip


def test_nor_is_what_a_transform_keeps():
    run = batches(num_workers=1, transform=keep_and_check_the_first)
    assert {text for batch in run for text in batch.texts} == {"True"}


def test_nor_is_what_a_forked_process_inherited():
    context, run = multiprocessing.get_context("fork"), iter(batches(num_workers=1))
    held, finished = [next(run)], context.Event()

    def child():
        assert finished.wait(60) and all(map(is_true, held[0].video, held[0].plans))

    (process := context.Process(target=child)).start()
    held.clear()
    assert len(list(run)) == 23  # all are held, so any block that is free gets used
    finished.set()
    process.join()
    assert process.exitcode == 0


def test_a_forked_process_that_drops_a_batch_does_not_free_the_parents():
    run = iter(batches(num_workers=1))
    held = [next(run)]
    (process := multiprocessing.get_context("fork").Process(target=held.clear)).start()
    process.join()
    assert len(list(run)) == 23 and all(map(is_true, held[0].video, held[0].plans))


def test_blocks_that_are_no_longer_needed_are_given_up(monkeypatch):
    monkeypatch.setattr(transfer, "_KEPT_FOR_MESSAGES", 6)
    before, run = shared_files(), iter(batches(40, num_workers=1))
    held = [next(run) for _ in range(20)]
    assert len(shared_files() - before) >= 20
    held.clear()
    for _ in range(15):
        next(run)
    assert len(shared_files() - before) <= 12
