"""A real S3 server."""

import re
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
        echo "ready $AWS_ENDPOINT_URL $AWS_ACCESS_KEY_ID $AWS_SECRET_ACCESS_KEY $AWS_REGION"
        exec sleep infinity
    """
    server = host.start("s3", [Path(__file__).parents[2] / ".ci/seaweedfs", "sh", "-ec", script])
    ready = wait_until("S3 is ready", lambda: re.search(r"ready http://(\S+) (\S+) (\S+) (\S+)\n", server.log), server)
    return S3(*ready.groups())
