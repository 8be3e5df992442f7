"""Runs a shell script against a mock of Cloud Storage. Start it under `unshare -rn`.

    python tests/bucket.py DIRECTORY SCRIPT

gs://bucket starts with DIRECTORY's files. Google's clients look for credentials on the network, so
this refuses to run where there is any network but its own loopback.
"""

import base64
import contextlib
import email
import fcntl
import hashlib
import json
import os
import re
import socket
import struct
import subprocess
import sys
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import parse_qsl, unquote, urlsplit

import google_crc32c

OBJECTS = {}  # name -> (content, generation)
UPLOADS = {}  # upload id -> (name, content received)
NOT_FOUND = 404, {"error": {"code": 404, "message": "Not Found"}}


def store_object(name, content):
    OBJECTS[name] = content, time.time_ns() // 1000
    return 200, describe_object(name)


def describe_object(name):
    content, generation = OBJECTS[name]
    checksums = {"md5Hash": hashlib.md5(content), "crc32c": google_crc32c.Checksum(content)}
    return {
        "kind": "storage#object", "bucket": "bucket", "name": name, "size": str(len(content)),
        "generation": str(generation), "metageneration": "1",
        "updated": "2020-01-01T00:00:00.000Z", "timeCreated": "2020-01-01T00:00:00.000Z",
    } | {k: base64.b64encode(v.digest()).decode() for k, v in checksums.items()}  # fmt: skip


def list_objects(prefix="", delimiter="", **_):
    names = [name for name in sorted(OBJECTS) if name.startswith(prefix)]
    nested = [name for name in names if delimiter and "/" in name[len(prefix) :]]
    prefixes = sorted({name[: name.index("/", len(prefix)) + 1] for name in nested})
    items = [describe_object(name) for name in names if name not in nested]
    return 200, {"kind": "storage#objects", "items": items, "prefixes": prefixes}


def is_precondition_failed(name, query):
    generation = str(OBJECTS.get(name, (b"", 0))[1])
    return query.get("ifGenerationMatch", generation) != generation


def upload_object(query, headers, body):
    if "upload_id" in query:
        name, content = UPLOADS[query["upload_id"]]
        content += body
        if headers["Content-Range"].endswith("/*"):
            return 308, b"", {"Range": f"bytes=0-{len(content) - 1}"}
        return store_object(name, bytes(content))
    name = query.get("name")
    if query["uploadType"] == "resumable":
        UPLOADS[key := str(time.time_ns())] = name or json.loads(body)["name"], bytearray()
        location = f"http://{headers['Host']}/upload/storage/v1/b/bucket/o?upload_id={key}"
        return 200, b"", {"Location": location}
    if query["uploadType"] == "multipart":
        boundary = email.message_from_string(f"Content-Type: {headers['Content-Type']}")
        parts = re.split(rb"\r?\n?--" + re.escape(boundary.get_boundary()).encode(), body)[1:3]
        record, body = (re.split(rb"\r?\n\r?\n", part, maxsplit=1)[1] for part in parts)
        name = name or json.loads(record)["name"]
    return (412, b"") if is_precondition_failed(name, query) else store_object(name, body)


def delete_objects(body):
    responses = [
        f"--b\r\nContent-Type: application/http\r\nContent-ID: <response-b29c5de2-0db4-490b-b421-"
        f"6a51b598bd22+{index}>\r\n\r\nHTTP/1.1 {204 if OBJECTS.pop(unquote(name), None) else 404} "
        "\r\n\r\n"
        for index, name in enumerate(re.findall(r"DELETE \S*/o/([^\s?]+)", body.decode()), 1)
    ]
    response = "".join(responses) + "--b--"
    return 200, response.encode(), {"Content-Type": "multipart/mixed; boundary=b"}


def handle_request(method, url, headers, body):
    path = urlsplit(url).path
    query = dict(parse_qsl(urlsplit(url).query))
    if "service-accounts" in path:  # Arrow, which TFDS writes with, requires a token
        account = {"email": "nobody@example.com", "scopes": []}
        return 200, account | {"access_token": "none", "expires_in": 3600, "token_type": "Bearer"}
    if path.startswith("/batch"):
        return delete_objects(body)
    if path.startswith("/upload"):
        return upload_object(query, headers, body)
    if re.search("/b/bucket/?$", path):
        return 200, {"kind": "storage#bucket", "name": "bucket"}
    if re.search("/b/bucket/o/?$", path):
        return list_objects(**query)
    match = re.search("/b/bucket/o/(.+?)(?:/(moveTo|rewriteTo)(?:/b/bucket)?/o/(.+))?$", path)
    if not match or (name := unquote(match[1])) not in OBJECTS:
        return NOT_FOUND
    content, generation = OBJECTS[name]
    if is_precondition_failed(name, query):
        return 412, b""
    if query.get("ifGenerationNotMatch") == str(generation):
        return 304, b""
    if method == "DELETE" or match[2] == "moveTo":
        del OBJECTS[name]
    if match[2]:
        copy = store_object(unquote(match[3]), content)[1]
        return 200, copy | {"done": True, "resource": copy}
    if method == "DELETE":
        return 204, b""
    if query.get("alt") != "media":
        return 200, describe_object(name)
    extra = {"x-goog-generation": generation, "x-goog-stored-content-length": len(content)}
    if not (span := re.fullmatch(r"bytes=(\d*)-(\d*)", headers.get("Range", ""))):
        return 200, content, extra
    start = int(span[1]) if span[1] else max(len(content) - int(span[2]), 0)
    part = content[start : int(span[2]) + 1 if span[1] and span[2] else None]
    return (
        206,
        part,
        extra | {"Content-Range": f"bytes {start}-{start + len(part) - 1}/{len(content)}"},
    )


class Handler(BaseHTTPRequestHandler):
    protocol_version, disable_nagle_algorithm = "HTTP/1.1", True

    def send_reply(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        status, content, *extra = handle_request(self.command, self.path, self.headers, body)
        headers = {"Content-Type": "application/json"} if isinstance(content, dict) else {}
        content = json.dumps(content).encode() if headers else content
        self.send_response_only(status)
        for key, value in (headers | dict(*extra) | {"Content-Length": len(content)}).items():
            self.send_header(key, value)
        self.end_headers()
        self.wfile.write(content)

    def handle(self):
        with contextlib.suppress(ConnectionError):  # clients cancel their read-ahead requests
            super().handle()

    do_GET = do_POST = do_PUT = do_DELETE = send_reply


def main(directory, script):
    assert [name for _, name in socket.if_nameindex()] == ["lo"], "Run this under `unshare -rn`."
    fcntl.ioctl(socket.socket(), 0x8914, struct.pack("16sH22x", b"lo", 1))  # brings loopback up
    for path in filter(Path.is_file, Path(directory).rglob("*")):
        store_object(path.relative_to(directory).as_posix(), path.read_bytes())
    server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    host = f"127.0.0.1:{server.server_port}"
    endpoints = "STORAGE_EMULATOR_HOST CLOUD_STORAGE_EMULATOR_ENDPOINT TENSORSTORE_GCS_HTTP_URL"
    settings = {
        **dict.fromkeys(endpoints.split(), f"http://{host}"),
        **dict.fromkeys(("GCE_METADATA_HOST", "GCE_METADATA_ROOT", "GCE_METADATA_IP"), host),
        "NO_GCE_CHECK": "true",
        "GCSFS_NO_TELEMETRY": "true",
        "GOOGLE_AUTH_TOKEN_FOR_TESTING": "none",
        "FSSPEC_GCS": '{"token": "anon"}',
        "GCSFS_EXPERIMENTAL_ZB_HNS_SUPPORT": "false",
        "TENSORSTORE_GCS_BACKEND": "gcs",
        "TENSORSTORE_GCS_HTTP_VERSION": "1.1",
    }
    inherited = {k: v for k, v in os.environ.items() if not k.lower().endswith("_proxy")}
    status = subprocess.run(["sh", "-ec", script], env=inherited | settings).returncode
    print(*sorted(OBJECTS), sep="\n")
    return status


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
