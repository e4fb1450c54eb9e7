"""Negative controls: a copy of the library with one expression broken must fail calibration."""

import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

import loglin_pymc


@dataclass(frozen=True)
class Fault:
    file: str
    right: str
    wrong: str
    scenario: str  # which must notice


FAULTS = {
    "bridge-jacobian": Fault(
        "kernels/nuts.py", "value += math.log(volume) + ", "value += ", "bridge-cyclic"
    ),
    "bridge-prior-constant": Fault(
        "model/priors/normal.py", "precision / (2 * np.pi)", "precision", "bridge-cyclic"
    ),
    "jump-jacobian": Fault(
        "kernels/surrogate.py", "math.log(q * squared)", "math.log(q)", "jump-graphical"
    ),
    "jump-prior-constant": Fault(
        "kernels/surrogate.py", "math.log(q * squared)", "math.log(squared)", "jump-graphical"
    ),
    "jump-attempt-ratio": Fault(
        "kernels/jump/one_term.py",
        "math.log(tuning.attempt[1, switch] / tuning.attempt[0, switch])",
        "0.0",
        "jump-unobserved",
    ),
    "jump-freed-children": Fault(
        "kernels/jump/one_term.py", "setting.log_off[child] + total", "total", "jump-ordinal"
    ),
    "jump-scale-grid": Fault(
        "kernels/jump/one_term.py",
        "prior.hyperprior(prior.shape, lowest + k * step)[0] if count > 1 else 0.0",
        "0.0",
        "default-jump",
    ),
}


def run_broken(fault: Fault, replicates: int) -> str:
    """What calibration prints for the fault's scenario. It has "FAILED" if the fault is caught."""
    with TemporaryDirectory() as folder:
        for package in (Path(loglin_pymc.__file__).parent, Path(__file__).parent):
            shutil.copytree(package, Path(folder, package.name))
        path = Path(folder, "loglin_pymc", fault.file)
        source = path.read_text(encoding="utf-8")
        if source.count(fault.right) != 1:
            raise ValueError(f"{fault.file} must have {fault.right!r} once. Update the control.")
        path.write_text(source.replace(fault.right, fault.wrong), encoding="utf-8")
        options = ["ranks", "--scenarios", fault.scenario, "--replicates", str(replicates)]
        run = subprocess.run(
            [sys.executable, "-m", "calibration", *options],
            cwd=folder,
            stdout=subprocess.PIPE,
            text=True,
        )
    if not run.stdout:
        raise RuntimeError(f"With {fault.file} broken, calibration crashed before its verdict.")
    return run.stdout.strip()
