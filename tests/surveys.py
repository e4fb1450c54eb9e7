"""A small survey with no random numbers in it, so that R's answers for it hold everywhere."""

import numpy as np
import pandas as pd
from scipy.linalg import hadamard


def survey() -> pd.DataFrame:
    """480 people in 14 clusters, two to a stratum. `region` and `kind` make the stratum."""
    i = np.arange(480)
    psu = (i * i // 7 + i // 3) % 14
    noise = [(i * step + i * i * 0.0137 * step) % 1 for step in (0.6180339, 0.4142135, 0.7320508)]
    a = (noise[0] < 0.25 + 0.04 * (psu * 5 % 11)).astype(int)
    b = (noise[1] < 0.3 + 0.25 * a + 0.02 * (psu * 3 % 7)).astype(int)
    w = np.round(10 + 15 * b + 20 * noise[2] + psu, 1)
    zone = psu // 2
    columns = {"A": a, "B": b, "C": (i // 5 + a) % 3, "w": w, "psu": psu, "zone": zone}
    sizes = {"psus": 3 + zone, "people": 150 + 40 * zone}
    return pd.DataFrame(columns | sizes | {"region": zone // 2, "kind": zone % 2})


def replicates(frame: pd.DataFrame, method: str) -> pd.DataFrame:
    """The frame with columns rep0, rep1 and so on. "fay" has a coefficient of 0.3."""
    psu, zone = frame["psu"].to_numpy()[:, None], frame["zone"].to_numpy()[:, None]
    signs, each = hadamard(8)[zone[:, 0] + 1] * (1 - 2 * (psu % 2)), np.arange(14)
    factors = {
        "brr": 1 + signs,
        "fay": 1 + 0.7 * signs,
        "sdr": 1 + signs / 2,
        "jk1": (psu != each) * 14 / 13,
        "jkn": np.where(zone == each // 2, 2 * (psu != each), 1),
        "bootstrap": 2 * ((zone * 7 + 3) * np.arange(1, 21) ** 2 // 5 % 2 == psu % 2),
    }[method]
    return frame.join(pd.DataFrame(factors * frame[["w"]].to_numpy()).add_prefix("rep"))
