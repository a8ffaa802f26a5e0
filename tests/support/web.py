"""A folder served on the loopback interface, as a website serves it."""

import contextlib
import functools
import http.server
import threading

PAGE = b"<html><a href='/about/'>About</a> There is no such page.</html>"


class _Handler(http.server.SimpleHTTPRequestHandler):
    def do_GET(self):
        return self.send_error(403) if self.server.locked else super().do_GET()

    def send_error(self, code, *_):
        code = self.server.absent if code == 404 else code
        self.send_response(code)
        self.send_header("Content-Length", str(len(PAGE)))
        self.end_headers()
        self.wfile.write(PAGE)

    def list_directory(self, path):
        return super().list_directory(path) if self.server.lists else self.send_error(404)

    def log_message(self, *_):
        pass


@contextlib.contextmanager
def website(folder, absent=404, *, lists=False):
    """Answer with the status `absent` for what is not there. Setting `locked` refuses all."""
    handler = functools.partial(_Handler, directory=folder)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        server.absent, server.lists, server.locked = absent, lists, False
        server.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
