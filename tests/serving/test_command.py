import re
import signal
import subprocess
import sys

import pytest

from keras_attention.serving import Client, InvalidRequestError


def test_the_command_serves_logs_no_user_text_and_stops_on_sigterm(tmp_path, publish):
    publish(tmp_path / "export" / "1", 2)
    flags = "--model_name=m --model_base_path export --port 0 --max_request_rows 2"
    command = [sys.executable, "-m", "keras_attention", "serve", *flags.split()]
    with subprocess.Popen(command, cwd=tmp_path, stderr=subprocess.PIPE, text=True) as process:
        try:
            assert process.stderr.readline() == "loaded m version 1\n"
            announced = re.fullmatch(
                r"serving gRPC on (127.0.0.1:\d+)\n", process.stderr.readline()
            )
            with Client(announced[1], "m") as client:
                assert client.predict({"x": [1, 2]})["y"].tolist() == [2, 4]
                with pytest.raises(InvalidRequestError, match="3 rows"):
                    client.predict({"x": [1, 2, 3]})
                with pytest.raises(InvalidRequestError, match="private"):
                    client.predict({"text": ["private"]}, signature="parse")
            process.send_signal(signal.SIGTERM)
            assert process.wait(60) == 0
            assert process.stderr.read() == "stopping once the requests under way are answered\n"
        finally:
            process.kill()
