"""The files that the works need, written to a folder."""
import compileall
import io
import tarfile

import clients

KIB = 1 << 10
FILES_IN_A_FOLDER = 50
DEEP_FOLDERS = 20
# The mount does with fewer calls for files that were last changed this many seconds ago.
TIME_TO_REST = 2.1


def source_files(count):
    return {f"{number // FILES_IN_A_FOLDER}/{number}": 1000 + number * 997 % 15000 for number in range(count)}


def write(folder, sizes):
    for name, size in sizes.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(bytes(size))


def archive(path, count):
    with tarfile.open(path, "w") as output:
        for name, size in source_files(count).items():
            member = tarfile.TarInfo(f"tree/{name}")
            member.size = size
            output.addfile(member, io.BytesIO(bytes(size)))


def small(folder, count):
    write(folder, {str(number): 16 * KIB for number in range(count)})


def deep(folder, count):
    write(folder, {f"b/c/d/e/f/g/{number % DEEP_FOLDERS}/{number}": 16 * KIB for number in range(count)})


def settled(folder, count):
    write(folder, source_files(count))


def repository(folder, count):
    """Its files are older than its index, or git would read them all."""
    settled(folder, count)
    clients.run("find", folder, "-exec", "touch", "-d", "yesterday", "{}", "+")
    git = ["git", "-C", folder, "-c", "user.name=bench", "-c", "user.email=bench@example.invalid"]
    for words in (["init", "-q"], ["add", "."], ["commit", "-qm", "Add the files"], ["gc", "-q"]):
        clients.run(*git, *words)


def package(folder, count):
    folder.mkdir()
    for number in range(count):
        (folder / f"m{number}.py").write_text(f"def function():\n    return {number}\n")
    (folder / "__init__.py").write_text("".join(f"from . import m{number}\n" for number in range(count)))
    compileall.compile_dir(folder, quiet=1)
