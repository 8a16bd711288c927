"""A real S3 server (moto) on loopback.

with buckets.serving() as s3:  # It sets the environment, which child processes inherit.
    bucket = s3.bucket()
    url = bucket.put("runs/a.zip", path_or_bytes)
"""

import logging
import os
import threading
import uuid
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import unquote

import pytest

KEY, SECRET = "AKIDUMMYKEYOFTESTS00", "dummy/secret+0f-the-tests"


def variables(endpoint):
    """No profile of this machine is read, and no metadata address is asked."""
    return {
        "AWS_ENDPOINT_URL": endpoint,
        "AWS_ENDPOINT_URL_S3": endpoint,
        "MLFLOW_S3_ENDPOINT_URL": endpoint,
        "AWS_ACCESS_KEY_ID": KEY,
        "AWS_SECRET_ACCESS_KEY": SECRET,
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_CONFIG_FILE": os.devnull,
        "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
        "NO_PROXY": "127.0.0.1,localhost",
        "no_proxy": "127.0.0.1,localhost",
    }


class S3:
    """`downloads` has the key of each object that was asked for whole.

    `fault` may be set to a function of a request's method and path that returns None, or a status and an
    error code to answer with, such as `(403, "AccessDenied")`.
    """

    def __init__(self):
        from moto.server import create_backend_app
        from werkzeug.serving import make_server

        self.downloads, self.fault = [], None
        self._app = create_backend_app("s3")
        self._server = make_server("127.0.0.1", 0, self._answer, threaded=True)
        self.endpoint = f"http://127.0.0.1:{self._server.server_port}"
        self.variables = variables(self.endpoint)

    def _answer(self, request, start_response):
        method, path, query = request["REQUEST_METHOD"], request["PATH_INFO"], request["QUERY_STRING"]
        if self.fault and (fault := self.fault(method, unquote(f"{path}?{query}" if query else path))):
            start_response(f"{fault[0]} Fault", [("Content-Type", "application/xml")])
            return [f"<Error><Code>{fault[1]}</Code><Message>{fault[1]}</Message></Error>".encode()]
        if method == "GET" and (key := path[1:].partition("/")[2]) and "HTTP_RANGE" not in request:
            self.downloads.append(key)
        return self._app(request, start_response)

    def bucket(self):
        self.client.create_bucket(Bucket=(name := f"bucket-{uuid.uuid4().hex[:8]}"))
        return Bucket(self, name)


@dataclass
class Bucket:
    server: S3
    name: str

    @property
    def url(self):
        return f"s3://{self.name}"

    def put(self, key, content):
        """Upload bytes, a file, or a folder with all that it holds. Gives the URL."""
        if isinstance(content, bytes):
            self.server.client.put_object(Bucket=self.name, Key=key, Body=content)
        elif Path(content).is_dir():
            for each in sorted(Path(content).iterdir()):
                self.put(f"{key}/{each.name}", each)
        else:
            self.put(key, Path(content).read_bytes())
        return f"{self.url}/{key}"

    def delete(self, key):
        self.server.client.delete_object(Bucket=self.name, Key=key)

    def keys(self):
        pages = self.server.client.get_paginator("list_objects_v2").paginate(Bucket=self.name)
        return [each["Key"] for page in pages for each in page.get("Contents", [])]


@contextmanager
def serving():
    import boto3

    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    s3 = S3()
    thread = threading.Thread(target=s3._server.serve_forever, args=(0.05,), daemon=True)
    thread.start()
    try:
        with pytest.MonkeyPatch.context() as patch:
            for name in ("AWS_PROFILE", "AWS_SESSION_TOKEN"):
                patch.delenv(name, raising=False)
            for name, value in s3.variables.items():
                patch.setenv(name, value)
            s3.client = boto3.Session().client("s3")
            yield s3
    finally:
        s3._server.shutdown()
        thread.join()
