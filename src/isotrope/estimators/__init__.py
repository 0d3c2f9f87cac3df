"""scikit-learn estimators over the methods. Only this package imports scikit-learn."""

import importlib
import threading


def _import_executors() -> None:
    """Let scikit-learn load in a thread that has outlived the main script, as it must on first use of ``iso.PCA``.

    It imports these modules, which fail if it is too late to register their exit hooks. So those are run at once.
    """
    for module in ("concurrent.futures.thread", "concurrent.futures.process"):
        try:
            importlib.import_module(module)
        except RuntimeError:
            register = vars(threading)["_register_atexit"]
            try:
                vars(threading)["_register_atexit"] = lambda hook: hook()
                importlib.import_module(module)
            finally:
                vars(threading)["_register_atexit"] = register


_import_executors()
