"""Runs the commands in forks of a process that has already imported them.

A fork has its own descriptors, signal handlers and exit status, as a new process has, and it skips
the imports, which are most of a short command's time.
"""

import atexit
import gc
import importlib
import json
import os
import pkgutil
import signal
import socket
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import cache
from importlib.metadata import entry_points

import ffmcli

# A command imports these only when it needs them, or never.
NOT_PRELOADED = ("ffmcli.__main__", "ffmcli.api", "ffmcli.cluster", "ffmcli.sklearn")
LIBRARIES = ("numpy.random", "pyarrow.compute", "pyarrow.parquet", "tqdm")
# What the command sets for itself before it imports NumPy and Arrow
ENVIRONMENT = {"OPENBLAS_NUM_THREADS": "1", "ARROW_DEFAULT_MEMORY_POOL": "system"}


@cache
def connection():
    """Start the server. It ends when this process does."""
    ours, theirs = socket.socketpair()
    server = subprocess.Popen(
        [sys.executable, "-m", "fork_server", str(theirs.fileno())],
        cwd=os.path.dirname(__file__),
        env=ENVIRONMENT | dict(os.environ),
        pass_fds=[theirs.fileno()],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
    )
    theirs.close()
    atexit.register(server.communicate)
    atexit.register(ours.close)
    return ours


def send(channel, message, descriptors=()):
    body = json.dumps(message).encode()
    socket.send_fds(channel, [len(body).to_bytes(4, "little")], descriptors)
    channel.sendall(body)


def receive(channel):
    head, descriptors, _, _ = socket.recv_fds(channel, 4, 3)
    if not head:
        raise EOFError("the other process has ended")
    body = channel.recv(int.from_bytes(head, "little"), socket.MSG_WAITALL)
    return json.loads(body), descriptors


def feed(descriptor, content):
    with suppress(BrokenPipeError), open(descriptor, "wb") as pipe:
        pipe.write(content)


def drain(descriptor):
    with open(descriptor, "rb") as pipe:
        return pipe.read()


def run(words, input, timeout, cwd="."):
    """Like `subprocess.run` with captured output. Commands run one at a time."""
    channel = connection()
    stdin, to_stdin = os.pipe()
    from_stdout, stdout = os.pipe()
    from_stderr, stderr = os.pipe()
    request = {"words": words, "cwd": os.path.abspath(cwd), "environment": dict(os.environ)}
    send(channel, request, [stdin, stdout, stderr])
    for descriptor in (stdin, stdout, stderr):
        os.close(descriptor)
    child, _ = receive(channel)
    with ThreadPoolExecutor(4) as threads:
        threads.submit(feed, to_stdin, input)
        outputs = [threads.submit(drain, pipe) for pipe in (from_stdout, from_stderr)]
        ending = threads.submit(receive, channel)
        try:
            status, _ = ending.result(timeout)
        finally:
            if not ending.done():
                os.kill(child, signal.SIGKILL)
    return subprocess.CompletedProcess(words, status, *(output.result() for output in outputs))


def preload(name):
    """Import a module, or a whole package, but for what needs an extra that is not installed."""
    try:
        module = importlib.import_module(name)
    except (ModuleNotFoundError, ffmcli.FfmError):
        return
    for member in pkgutil.iter_modules(getattr(module, "__path__", []), f"{name}."):
        if member.name not in NOT_PRELOADED:
            preload(member.name)


def serve(channel):
    """Returns only in a fork, with the words of the command that the fork is to run."""
    while True:
        try:
            request, descriptors = receive(channel)
        except EOFError:
            sys.exit()
        child = os.fork()
        if not child:
            channel.close()
            for standard, descriptor in enumerate(descriptors):
                os.dup2(descriptor, standard)
                os.close(descriptor)
            os.chdir(request["cwd"])
            os.environ.clear()
            os.environ.update(request["environment"])
            return request["words"]
        for descriptor in descriptors:
            os.close(descriptor)
        send(channel, child)
        send(channel, os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))


def exit_quickly(status):
    """Exit as Python does, but without freeing each module, which takes longer than a command."""
    threading._shutdown()
    atexit._run_exitfuncs()
    sys.stdout.flush()
    sys.stderr.flush()
    os._exit(status)


def main():
    preload("ffmcli")
    for name in LIBRARIES:
        with suppress(ModuleNotFoundError):
            importlib.import_module(name)
    scripts = entry_points(group="console_scripts")
    gc.freeze()
    sys.argv = serve(socket.socket(fileno=int(sys.argv[1])))
    try:
        scripts[sys.argv[0]].load()()
    except SystemExit as request:
        exit_quickly(request.code)


if __name__ == "__main__":
    main()
