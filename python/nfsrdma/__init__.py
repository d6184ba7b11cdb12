"""An NFS client over RDMA, with no kernel module and no root.

    with nfsrdma.Client("nfs://server/export") as client, client.open("data", "rb") as file:
        file.readinto(array)

AsyncClient is the same for asyncio, and nfsrdma.filesystem is for fsspec.
"""
from ._async_client import AsyncClient, DirEntry
from ._async_file import AsyncFile
from ._client import Client
from ._files import BufferedRandom, BufferedReader, BufferedWriter, RawFile, TextFile
from ._memory import DeviceMemory, Registration
from ._native import version as __version__

__all__ = ["AsyncClient", "AsyncFile", "BufferedRandom", "BufferedReader", "BufferedWriter", "Client", "DeviceMemory",
           "DirEntry", "RawFile", "Registration", "TextFile", "__version__"]
