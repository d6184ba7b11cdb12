"""Saves a checkpoint so that its name always holds a whole one, and reads weights straight into a tensor.

    python checkpoint.py nfs://server/export/folder [OPTIONS]
"""
import sys

import torch

import nfsrdma


def main(url: str, options: str = "") -> None:
    model, step = torch.nn.Linear(512, 512), 0
    with nfsrdma.Client(url, options) as client:
        if client.exists("model.pt"):
            with client.open("model.pt", "rb") as saved:
                checkpoint = torch.load(saved)
            model.load_state_dict(checkpoint["model"])
            step = checkpoint["step"]

        # If anything fails, or the machine does, the old checkpoint stays.
        with client.replacing("model.pt") as new:
            torch.save({"model": model.state_dict(), "step": step + 1}, new)

        # The array is a view of the tensor, so the server writes into the tensor itself.
        client.write_bytes("weights", model.weight.detach().numpy())
        weights = torch.empty_like(model.weight)
        with client.register(weights.numpy()):
            client.read_files_into([("weights", weights.numpy())])
        print(f"saved step {step + 1}; the weights came back {'whole' if weights.equal(model.weight) else 'wrong'}")


if __name__ == "__main__":
    main(*sys.argv[1:])
