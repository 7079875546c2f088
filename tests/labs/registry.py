"""A registry of one image, behind a password. It answers to every name, with the tag `latest`.

Run as `python registry.py ROOTFS_TAR PASSWORD [HOST:PORT]`.
"""

import base64
import gzip
import hashlib
import json
import platform
import sys
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

PORT = 5000
USER = "user"
_ARCHITECTURES = {"x86_64": "amd64", "aarch64": "arm64", "armv7l": "arm"}
_TYPE = "application/vnd.docker."


def _digest(data: bytes) -> str:
    return f"sha256:{hashlib.sha256(data).hexdigest()}"


def auth_for(password: str) -> str:
    """As both HTTP and Docker's config.json spell a login."""
    return base64.b64encode(f"{USER}:{password}".encode()).decode()


def serve(rootfs: bytes, password: str, address: str = f"127.0.0.1:{PORT}") -> None:
    def described(kind: str, data: bytes) -> dict[str, object]:
        return {"mediaType": _TYPE + kind, "size": len(data), "digest": _digest(data)}

    layers = {"type": "layers", "diff_ids": [_digest(rootfs)]}
    config = json.dumps(
        {
            "os": "linux",
            "architecture": _ARCHITECTURES.get(platform.machine(), platform.machine()),
            # The label gives each registry's image an ID of its own.
            "config": {"Env": ["PATH=/bin"], "Cmd": ["sh"], "Labels": {"lab.registry": address}},
            "rootfs": layers,
        }
    ).encode()
    layer, manifest_type = gzip.compress(rootfs, 1, mtime=0), "distribution.manifest.v2+json"
    manifest = json.dumps(
        {
            "schemaVersion": 2,
            "mediaType": _TYPE + manifest_type,
            "config": described("container.image.v1+json", config),
            "layers": [described("image.rootfs.diff.tar.gzip", layer)],
        }
    ).encode()
    files = {_digest(each): each for each in (config, layer, manifest)} | {"latest": manifest}
    files[""] = b"{}"  # `docker login` asks for /v2/.
    credentials = f"Basic {auth_for(password)}"

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self) -> None:
            body = files.get(self.path.rpartition("/")[2], b"")
            is_let_in = self.headers["Authorization"] == credentials
            self.send_response(401 if not is_let_in else 200 if body else 404)
            body = body if is_let_in else b""
            self.send_header("WWW-Authenticate", 'Basic realm="lab"')
            self.send_header("Content-Type", _TYPE + manifest_type)
            self.send_header("Docker-Content-Digest", _digest(body))
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body if self.command == "GET" else b"")

        do_HEAD = do_GET

    host, _, port = address.partition(":")
    server = ThreadingHTTPServer((host, int(port)), Handler)
    print("ready", flush=True)
    server.serve_forever()


if __name__ == "__main__":
    serve(Path(sys.argv[1]).read_bytes(), *sys.argv[2:])
