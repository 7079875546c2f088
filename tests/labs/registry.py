"""A registry of one image, behind a password. It answers to every name, with the tag `latest`.

The tag `multi` has it for `FOREIGN` too: the same programs, so that they run here all the same.

Run as `python registry.py ROOTFS_TAR PASSWORD [HOST:PORT]`.
"""

import base64
import gzip
import hashlib
import io
import json
import platform
import sys
import tarfile
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

PORT = 5000
USER = "user"
_ARCHITECTURES = {"x86_64": "amd64", "aarch64": "arm64", "armv7l": "arm"}
NATIVE = _ARCHITECTURES.get(platform.machine(), platform.machine())
FOREIGN = "s390x"
_TYPE = "application/vnd.docker."


def _digest(data: bytes) -> str:
    return f"sha256:{hashlib.sha256(data).hexdigest()}"


def _with_file(archive: bytes, name: str) -> bytes:
    file = io.BytesIO(archive)
    with tarfile.open(fileobj=file, mode="a") as opened:
        opened.addfile(tarfile.TarInfo(name))
    return file.getvalue()


def auth_for(password: str) -> str:
    """As both HTTP and Docker's config.json spell a login."""
    return base64.b64encode(f"{USER}:{password}".encode()).decode()


def serve(rootfs: bytes, password: str, address: str = f"127.0.0.1:{PORT}") -> None:
    def keep(kind: str, content: bytes | dict[str, object]) -> dict[str, object]:
        if isinstance(content, dict):
            content = json.dumps(content).encode()
        files[_digest(content)], types[content] = content, _TYPE + kind
        return {"mediaType": _TYPE + kind, "size": len(content), "digest": _digest(content)}

    def listing(kind: str, **fields: object) -> dict[str, object]:
        return keep(kind, {"schemaVersion": 2, "mediaType": _TYPE + kind, **fields})

    def image(architecture: str) -> dict[str, object]:
        system = {"os": "linux", "architecture": architecture}
        settings = {
            "Env": ["PATH=/bin", f"BUILT_FOR={architecture}"],
            "Cmd": ["sh"],
            # The label gives each registry's image an ID of its own.
            "Labels": {"lab.registry": address},
        }
        # The containerd store doesn't fetch a layer that it has unpacked, and then can't save it.
        own = _with_file(rootfs, architecture)
        layer = keep("image.rootfs.diff.tar.gzip", gzip.compress(own, 1, mtime=0))
        layers = {"type": "layers", "diff_ids": [_digest(own)]}
        config = keep("container.image.v1+json", {**system, "config": settings, "rootfs": layers})
        manifest = listing("distribution.manifest.v2+json", config=config, layers=[layer])
        return {**manifest, "platform": system}

    files: dict[str, bytes] = {}
    types: dict[bytes, str] = {}
    both = [image(NATIVE), image(FOREIGN)]
    index = listing("distribution.manifest.list.v2+json", manifests=both)
    files |= {"latest": files[both[0]["digest"]], "multi": files[index["digest"]]}
    files[""] = b"{}"  # `docker login` asks for /v2/.
    credentials = f"Basic {auth_for(password)}"

    class Handler(BaseHTTPRequestHandler):
        # The containerd store tries TLS first, and goes on only if it is refused in HTTP.
        default_request_version = "HTTP/1.0"

        def do_GET(self) -> None:
            body = files.get(self.path.rpartition("/")[2], b"")
            is_let_in = self.headers["Authorization"] == credentials
            self.send_response(401 if not is_let_in else 200 if body else 404)
            body = body if is_let_in else b""
            self.send_header("WWW-Authenticate", 'Basic realm="lab"')
            self.send_header("Content-Type", types.get(body, "application/json"))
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
