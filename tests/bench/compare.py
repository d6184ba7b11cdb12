"""Runs groups of comparisons, each where its server is, and reports them together."""
import argparse
import json
import os
import pathlib
import shlex
import subprocess
import sys

import clients
import groups
import report
import turns

HERE = pathlib.Path(__file__).resolve().parent


def parse(words):
    parser = argparse.ArgumentParser(prog="tests/bench/run", description=__doc__)
    parser.add_argument("groups", nargs="*", metavar="GROUP", help=f"some of: {', '.join(groups.GROUPS)}")
    parser.add_argument("--build", type=lambda path: pathlib.Path(path).resolve(), required=True,
                        help=argparse.SUPPRESS)
    parser.add_argument("--rounds", type=int, default=5, help="turns that each client gets (5)")
    parser.add_argument("--seconds", type=float, default=1, help="the length of a timed turn (1)")
    parser.add_argument("--scale", type=float, default=1, help="a factor on sizes and counts of files (1)")
    parser.add_argument("--tree", type=int, default=400, help="files in the tree for untar, ls, rm and git (400)")
    parser.add_argument("--versions", default="3,4.2", help="NFS versions, between commas (3,4.2)")
    parser.add_argument("--match", default="", help="only the rows whose name has this text")
    parser.add_argument("--server", metavar="HOST:/EXPORT",
                        help="your own NFS/RDMA server in place of the lab, for library, mount, files, python and sync")
    parser.add_argument("--options", default="", help="more mount options, for both clients in those groups")
    parser.add_argument("--json", type=pathlib.Path, help="write every measurement to this file")
    parser.add_argument("--chart", type=pathlib.Path, help="write an SVG chart to this file")
    parser.add_argument("--here", action="store_true", help=argparse.SUPPRESS)
    settings = parser.parse_args(words)
    possible = [name for name, group in groups.GROUPS.items() if not settings.server or group.place == "guest"]
    if unknown := set(settings.groups) - set(possible):
        parser.error(f"no such group here: {', '.join(sorted(unknown))}; choose from {', '.join(possible)}")
    if min(settings.rounds, settings.seconds, settings.scale, settings.tree) <= 0:
        parser.error("rounds, seconds, scale and tree must be positive")
    settings.groups = settings.groups or possible
    return settings


def in_guest(*commands):
    verb = "exec" if "NFSRDMA_LAB" in os.environ else "run"
    return [HERE.parent / "lab/lab", verb, " && ".join(map(shlex.join, commands))]


def measure_elsewhere(place, names, settings):
    passed = ["build", "rounds", "seconds", "scale", "tree", "versions", "match", "options"]
    passed += ["server"] * bool(settings.server)
    command = [sys.executable, "-B", str(HERE / "compare.py"), "--here", *names,
               *(f"--{name}={getattr(settings, name)}" for name in passed)]
    if place == "ganesha" and "NFSRDMA_GANESHA_EXPORT" not in os.environ:
        command = [HERE.parent / "lab/with-ganesha", *command]
    elif place == "newest guest":
        command = ["env", "NFSRDMA_LAB_NEWEST=1", HERE.parent / "lab/lab", "run", shlex.join(command)]
    elif place == "secure guest":
        programs = clients.run(HERE.parent / "lab/prepare-tls").strip()
        command = in_guest([str(HERE.parent / "lab/secure-guest"), programs], command)
    elif place == "guest" and not settings.server:
        command = in_guest(command)
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True,
                          env={"NFSRDMA_LAB_TIMEOUT": "7200", **os.environ}) as worker:
        for line in worker.stdout:
            if line.startswith("{"):
                yield json.loads(line)
            else:
                sys.stderr.write(line)
    if worker.returncode != 0:
        sys.exit(f"tests/bench/run: {', '.join(names)} failed")


def main():
    settings = parse(sys.argv[1:])
    if settings.here:
        for name in settings.groups:
            for row in turns.measure(name, settings):
                print(json.dumps(row), flush=True)
        return
    rows = []
    print(report.HEADING)
    for place in dict.fromkeys(groups.GROUPS[name].place for name in settings.groups):
        for row in measure_elsewhere(place, [name for name in settings.groups if groups.GROUPS[name].place == place],
                                     settings):
            rows.append(report.summarised(row))
            print(report.table_line(rows[-1]), flush=True)
    if not rows:
        sys.exit(f"tests/bench/run: no row's name has '{settings.match}'")
    if settings.json:
        settings.json.write_text(json.dumps({"server": settings.server or "lab", "rows": rows}, indent=1) + "\n")
    if settings.chart:
        settings.chart.write_text(report.chart(rows, is_lab=not settings.server))


if __name__ == "__main__":
    main()
