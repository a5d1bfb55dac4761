"""A stand-in for a schema registry, since no real one is on Maven Central with all that it needs.

It has the calls of Confluent's API that clients use, and the one of Apicurio's that registers.
"""

import io
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit

import fastavro


class SchemaRegistry:
    """A context manager. `url` has the account that Confluent's API asks for."""

    def __init__(self):
        self.schemas, self.subjects = [], {}
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
        self._server.registry = self
        self.url = f"http://u:p%40@127.0.0.1:{self._server.server_port}"
        self.apicurio_url = f"http://127.0.0.1:{self._server.server_port}/apis/registry/v2"

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=(0.01,)).start()
        return self

    def __exit__(self, *_):
        self._server.shutdown()
        self._server.server_close()

    def register(self, subject, schema, **more):
        """Returns the schema's id and its version in the subject."""
        entry = {"schema": schema if isinstance(schema, str) else json.dumps(schema)}
        entry |= {name: value for name, value in more.items() if value}
        if entry not in self.schemas:
            self.schemas.append(entry)
        number, versions = self.schemas.index(entry) + 1, self.subjects.setdefault(subject, [])
        if number not in versions:
            versions.append(number)
        return number, versions.index(number) + 1

    def encoded(self, schema, record, **more):
        """Frame a record, with fastavro as a second opinion on the encoding."""
        data = io.BytesIO()
        fastavro.schemaless_writer(data, more.pop("written_as", schema), record)
        return self.register("test", json.dumps(schema), **more)[0].to_bytes(5) + data.getvalue()

    def decoded(self, data):
        """Return a framed message's schema and its record."""
        schema, stream = (
            json.loads(self.schemas[int.from_bytes(data[:5]) - 1]["schema"]),
            io.BytesIO(data[5:]),
        )
        record = fastavro.schemaless_reader(stream, schema, None)
        assert not stream.read()
        return schema, record


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        registry, body = self.server.registry, json.loads(body)
        match self._parts():
            case ["apis", *_]:
                self._answer(200, self._artifact(body))
            case ["subjects", subject, "versions"]:
                number, version = registry.register(subject, **body)
                self._answer(200, body | {"id": number, "version": version})
            case _:
                self._answer(404, {"error_code": 404, "message": "Not found"})

    def do_GET(self):
        registry = self.server.registry
        match self._parts():
            case ["schemas", "ids", number] if 0 < int(number) <= len(registry.schemas):
                self._answer(200, registry.schemas[int(number) - 1])
            case ["schemas", "ids", _]:
                self._answer(404, {"error_code": 40403, "message": "Schema not found"})
            case ["subjects", subject, "versions", version] if subject in registry.subjects:
                number = registry.subjects[subject][int(version) - 1]
                about = {"subject": subject, "version": int(version), "id": number}
                self._answer(200, registry.schemas[number - 1] | about)
            case ["subjects"]:
                self._answer(200, list(registry.subjects))
            case _:
                self._answer(404, {"error_code": 40401, "message": "Subject not found"})

    def _artifact(self, body):
        subject = self.headers["X-Registry-ArtifactId"]
        references = [
            {"name": each["name"], "subject": each["artifactId"], "version": int(each["version"])}
            for each in body.get("references") or ()
        ]
        schema = body.get("content", body)
        number, version = self.server.registry.register(subject, schema, references=references)
        return {"id": subject, "version": str(version), "globalId": number, "contentId": number}

    def _parts(self):
        return [unquote(part) for part in urlsplit(self.path).path.strip("/").split("/")]

    def _answer(self, status, body):
        known = self.headers["Authorization"] == "Basic dTpwQA==" or self._parts()[0] == "apis"
        self.send_response(status if known else 401)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps(body).encode())

    def log_message(self, *_):
        pass
