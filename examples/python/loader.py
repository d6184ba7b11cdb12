"""Feeds a folder of small files to PyTorch, from several workers.

    python loader.py nfs://server/export/folder [OPTIONS] [fork|spawn|forkserver]
"""
import sys

import torch
from torch.utils.data import DataLoader, Dataset

import nfsrdma


def decode(data: bytes) -> torch.Tensor:
    return torch.frombuffer(bytearray(data), dtype=torch.uint8)


class Samples(Dataset[torch.Tensor]):
    """Each worker's copy of the client connects by itself."""

    def __init__(self, client: nfsrdma.Client) -> None:
        self.client = client
        self.paths = sorted(entry.path for entry in client.scandir() if entry.is_file())

    def __len__(self) -> int:
        return len(self.paths)

    def __getitem__(self, index: int) -> torch.Tensor:
        return decode(self.client.read_bytes(self.paths[index]))

    def __getitems__(self, indices: list[int]) -> list[torch.Tensor]:
        """The loader asks for a whole batch here, whose files are then read side by side."""
        return [decode(data) for data in self.client.read_files(self.paths[index] for index in indices)]


def main(url: str, options: str = "", start_method: str | None = None) -> None:
    with nfsrdma.Client(url, options) as client:
        loader = DataLoader(Samples(client), batch_size=32, shuffle=True, num_workers=2,
                            multiprocessing_context=start_method)
        for epoch in range(2):
            print(f"epoch {epoch}: the bytes add up to {sum(int(batch.sum()) for batch in loader)}")


if __name__ == "__main__":
    main(*sys.argv[1:])
