from support.datasets import load, write_coco
from torch.utils.data import DataLoader

from anydet.batches.loading.loaders import Loaders
from anydet.tasks import BOXES


def test_a_wait_that_ctrl_c_interrupts_loses_no_batch(tmp_path, monkeypatch):
    dataset = load(write_coco(tmp_path), batch_size=2, min_size=64, num_workers=0)
    loader = Loaders(dataset.settings, BOXES).evaluation(dataset.splits["val"])
    kind = type(DataLoader.__iter__(loader))
    next_data, interrupted = kind._next_data, iter([False, True, True])

    def as_on_windows(self):
        if next(interrupted, False):
            raise InterruptedError
        return next_data(self)

    monkeypatch.setattr(kind, "_next_data", as_on_windows)
    assert len(list(loader)) == 3
