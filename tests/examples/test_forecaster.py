"""The forecasting example, at a tiny size."""

import gzip
import re

import numpy as np
import pytest

from examples import forecaster

HEADER = "No,year,month,day,hour,pm2.5,DEWP,TEMP,PRES,cbwd,Iws,Is,Ir"


@pytest.mark.slow
def test_it_beats_the_last_value_on_a_daily_cycle(tmp_path, capsys):
    rng, hours = np.random.default_rng(0), np.arange(1200)
    pollution = 100 + 50 * np.sin(hours * 2 * np.pi / 24)
    lines = [HEADER]
    for hour, level in zip(hours, pollution, strict=True):
        weather = rng.integers(0, 9, 6).astype(str)
        cells = [hour + 1, 2010, 1, 1, hour % 24, "NA" if hour in (0, 300) else level]
        lines.append(",".join(map(str, [*cells, *weather[:3], "NW", *weather[3:]])))
    path = tmp_path / "pollution.csv.gz"
    path.write_bytes(gzip.compress("\n".join(lines).encode()))

    forecaster.main([str(path), "--units", "8", "--epochs", "6"])

    errors = dict(
        re.findall(r"^(.+): root mean squared error (\S+)", capsys.readouterr().out, re.M)
    )
    changes = [pollution[t + k] - pollution[t] for t in range(1007, 1188) for k in range(1, 13)]
    assert float(errors["last value"]) == pytest.approx(
        np.sqrt(np.mean(np.square(changes))), abs=0.06
    )
    assert float(errors["forecaster"]) < 0.7 * float(errors["last value"])
