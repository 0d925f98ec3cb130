"""An S3 server for NIXL's OBJ backend."""

from harness import start_s3


def start_object_store(environment, host):
    """Returns the backend's parameters, and the variables of a process that uses it."""
    s3 = start_s3(host)
    parameters = {
        "bucket": s3.bucket,
        "endpoint_override": f"http://{s3.endpoint}",
        "scheme": "http",
        "access_key": s3.access_key,
        "secret_key": s3.secret_key,
        "region": s3.region,
    }
    return parameters, environment.s3_variables
