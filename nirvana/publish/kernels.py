"""Jupyter kernels that start at once.

Importing TensorFlow and the scientific libraries takes longer than many a notebook. So they are imported once, by the
fork server of `multiprocessing`, and each notebook's kernel is a new process forked from that server.
"""

import multiprocessing
import os
import sys
import threading
from pathlib import Path
from typing import Any

from jupyter_client.kernelspec import KernelSpec
from jupyter_client.manager import AsyncKernelManager
from jupyter_client.provisioning import LocalProvisioner

PROCESS_NAME = "nirvana-kernel"
PROCESSES: Any = multiprocessing.get_context("forkserver" if sys.platform == "linux" else "spawn")
# Only libraries that start no computation when imported, since threads do not survive a fork.
FOR_EVERY_NOTEBOOK = ["ipykernel.kernelapp", "matplotlib.pyplot", "pandas", __name__]
FOR_A_STUDY = ["tensorflow", "keras", "seaborn", "sklearn.ensemble", "sklearn.neural_network", "imblearn", "lightgbm"]


def import_ahead(for_a_study: bool) -> None:
    """Say what the fork server imports. It has an effect only before the first kernel starts."""
    PROCESSES.set_forkserver_preload([*FOR_EVERY_NOTEBOOK, *FOR_A_STUDY] if for_a_study else FOR_EVERY_NOTEBOOK)


def kill_all() -> None:
    for process in multiprocessing.active_children():
        if process.name == PROCESS_NAME:
            process.kill()


def _exit_with_parent() -> None:
    """A kernel must not compute on after the command that started it has been killed."""
    PROCESSES.parent_process().join()
    os._exit(1)


def _be_a_kernel(connection_file: str, folder: Path, environment: dict[str, str]) -> None:
    import matplotlib
    from ipykernel.kernelapp import IPKernelApp
    from tqdm import tqdm

    tqdm.set_lock(threading.RLock())  # its own lock is a semaphore of the system, which a killed kernel would leak
    threading.Thread(target=_exit_with_parent, daemon=True).start()
    os.environ.clear()
    os.environ.update(environment)
    os.chdir(folder)
    for stream in (1, 2):  # the notebook keeps what is printed, and the terminal needs no copy
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream)
    matplotlib.rcParams["backend"] = "module://matplotlib_inline.backend_inline"
    IPKernelApp.launch_instance(["-f", connection_file, "--HistoryManager.enabled=False"])


class _KernelProcess:
    """A process of `multiprocessing`, with the methods of `subprocess.Popen` that Jupyter calls."""

    stdin = stdout = stderr = None

    def __init__(self, *arguments: Any) -> None:
        self.process = PROCESSES.Process(target=_be_a_kernel, args=arguments, name=PROCESS_NAME)
        self.process.start()

    def poll(self) -> int | None:
        return self.process.exitcode

    def wait(self) -> int | None:
        self.process.join()
        return self.process.exitcode

    def send_signal(self, signal: int) -> None:
        """Jupyter signals a kernel only to end it."""
        self.process.kill()


def manager_for(folder: Path, environment: dict[str, str]) -> type[AsyncKernelManager]:
    """A kernel manager for papermill. Its kernel is this very Python, working in `folder` with these variables."""

    class Provisioner(LocalProvisioner):
        async def launch_kernel(self, cmd: list[str], **options: Any) -> Any:
            manager: Any = self.parent
            self.process = _KernelProcess(manager.connection_file, folder, environment)  # type: ignore[assignment]
            return self.connection_info

    class Manager(AsyncKernelManager):
        kernel_spec = KernelSpec(argv=[sys.executable], language="python")

        def __init__(self, **settings: Any) -> None:
            super().__init__(**settings)
            self.provisioner = Provisioner(kernel_spec=self.kernel_spec, parent=self)

    return Manager
