"""An S3 server on the loopback interface, which counts requests and fails on demand."""

import contextlib
import logging
import os
import socket
import threading
import uuid
from collections import Counter
from unittest import mock

import fsspec
from moto.server import create_backend_app
from werkzeug.serving import make_server

KEY, SECRET = "AKIAOFTHETESTS", "s3cr3t-of-the-tests"
_STATUSES = {"InternalError": "500 Error", "SlowDown": "503 Error", "AccessDenied": "403 Error"}


class Server:
    """`fault(method, path)` may give one of `_STATUSES`, "drop", or "cut" for half an answer."""

    def __init__(self):
        self._s3, self.fetched, self.fault = create_backend_app("s3"), Counter(), None
        self.http = make_server("127.0.0.1", 0, self, threaded=True)
        self.options = {"key": KEY, "secret": SECRET}
        self.options["endpoint_url"] = f"http://127.0.0.1:{self.http.port}"

    def bucket(self, folder=None):
        """Give the URL of a new bucket, with a copy of `folder` as "in"."""
        files, url = fsspec.filesystem("s3", **self.options), f"s3://{uuid.uuid4().hex}"
        files.mkdir(url)
        if folder:
            files.put(f"{folder}/", f"{url}/in", recursive=True)
        return url

    def objects(self, url):
        files = fsspec.filesystem("s3", **self.options)
        files.invalidate_cache()
        return {name: files.cat_file(name) for name in files.find(url)}

    def __call__(self, request, respond):
        method, path = request["REQUEST_METHOD"], request["PATH_INFO"]
        fault = self.fault and self.fault(method, path)
        if fault in _STATUSES:
            request["wsgi.input"].read(int(request.get("CONTENT_LENGTH") or 0))
            respond(_STATUSES[fault], [("Content-Type", "application/xml")])
            body = f"<Error><Code>{fault}</Code><Message>{fault}</Message></Error>"
            return [b"" if method == "HEAD" else body.encode()]
        if fault:
            return self._hang_up(request, respond, midway=fault == "cut")
        if method == "GET":
            self.fetched[path] += 1
        return self._s3(request, respond)

    def _hang_up(self, request, respond, midway):
        if midway:
            body = b"".join(self._s3(request, respond))
            yield body[: len(body) // 2]
        request["werkzeug.socket"].shutdown(socket.SHUT_RDWR)
        raise ConnectionResetError


@contextlib.contextmanager
def s3_server():
    logging.getLogger("werkzeug").setLevel(logging.CRITICAL)
    server = Server()
    thread = threading.Thread(target=server.http.serve_forever, daemon=True)
    thread.start()
    # A client that lacks its options must find neither the real service nor a cloud's credentials.
    confined = {"AWS_ENDPOINT_URL": server.options["endpoint_url"]}
    with mock.patch.dict(os.environ, confined, AWS_EC2_METADATA_DISABLED="true"):
        yield server
    server.http.shutdown()
    thread.join()
