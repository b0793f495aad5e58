"""Serves a folder by ranges on loopback, and logs each request. GDAL holds the interpreter while it
waits for an answer, so this runs as a process of its own.

A file named `fail` makes as many of the next requests fail as it has bytes.
"""

import contextlib
import re
import subprocess
import sys
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path


class Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def do_GET(self):
        path, fail, body = Path(self.path[1:].partition("?")[0]), Path("fail"), b""
        wanted = re.fullmatch(r"bytes=(\d+)-(\d+)", self.headers.get("Range", ""))
        if fail.exists() and fail.read_bytes():
            fail.write_bytes(fail.read_bytes()[1:])
            self.send_response(503)
        elif not path.is_file():
            self.send_response(404)
        else:
            body = whole = path.read_bytes()
            self.send_response(206 if wanted else 200)
            if wanted:
                body = whole[(first := int(wanted[1])) : int(wanted[2]) + 1]
                self.send_header(
                    "Content-Range", f"bytes {first}-{first + len(body) - 1}/{len(whole)}"
                )
        self.send_header("Content-Length", str(len(body)))
        body = body if self.command == "GET" else b""
        with open("log", "a") as log:
            print(len(body), file=log)
        self.end_headers()
        self.wfile.write(body)

    do_HEAD = do_GET


@contextlib.contextmanager
def serving(folder):
    """Yields its address, and a function for the sizes of the answers since its last call."""

    def sent():
        sizes = [*map(int, (folder / "log").read_text().split())]
        (folder / "log").write_text("")
        return sizes

    folder.mkdir(exist_ok=True)
    (folder / "log").write_text("")
    with subprocess.Popen(
        [sys.executable, __file__], cwd=folder, stdout=subprocess.PIPE
    ) as process:
        try:
            yield f"http://127.0.0.1:{int(process.stdout.readline())}", sent
        finally:
            process.kill()


if __name__ == "__main__":
    server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    print(server.server_port, flush=True)
    server.serve_forever()
