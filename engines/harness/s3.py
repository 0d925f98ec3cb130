"""A real S3 server."""

import os
import re
import signal
from dataclasses import dataclass
from pathlib import Path

from .hosts import Host
from .processes import wait_until


@dataclass(frozen=True)
class S3:
    endpoint: str  # HOST:PORT, which speaks plain HTTP
    access_key: str
    secret_key: str
    region: str
    bucket: str = "engines"


def start_s3(host: Host) -> S3:
    """Starts SeaweedFS with an empty bucket on a host's loopback. It ends when the host is closed."""
    script = f"""
        curl --silent --show-error --fail --retry 60 --retry-delay 1 --retry-all-errors -X PUT \
            --aws-sigv4 "aws:amz:$AWS_REGION:s3" --user "$AWS_ACCESS_KEY_ID:$AWS_SECRET_ACCESS_KEY" \
            "$AWS_ENDPOINT_URL/{S3.bucket}"
        echo "ready $$ $AWS_ENDPOINT_URL $AWS_ACCESS_KEY_ID $AWS_SECRET_ACCESS_KEY $AWS_REGION"
        exec sleep infinity
    """
    server = host.start("s3", [Path(__file__).parents[2] / ".ci/seaweedfs", "sh", "-ec", script])
    ready = wait_until("S3 is ready", lambda: re.search(r"^ready (.*)\n", server.log, re.M), server)
    sleeper, url, *credentials = ready[1].split()

    def stop() -> None:
        """Lets the script remove the sockets that SeaweedFS keeps in /tmp."""
        if server.running:
            os.kill(int(sleeper), signal.SIGTERM)
            server.wait()

    host.on_close.callback(stop)
    return S3(url.removeprefix("http://"), *credentials)
