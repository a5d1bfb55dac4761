"""A REST catalog over PyIceberg's SQL catalog, with the logins that Iceberg's own server lacks."""

import hashlib
import json
import re
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from urllib.parse import parse_qs, urlsplit

from botocore.auth import SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.credentials import Credentials
from pyiceberg import exceptions
from pyiceberg.catalog.sql import SqlCatalog
from pyiceberg.schema import Schema
from pyiceberg.table import CommitTableRequest

TOKEN, CLIENT, AWS_KEYS = "token-secret", ("etl", "client secret&"), ("AKIATESTS", "aws-secret")
STATUSES = {
    exceptions.NoSuchTableError: 404,
    exceptions.NoSuchNamespaceError: 404,
    FileNotFoundError: 404,
    exceptions.TableAlreadyExistsError: 409,
    exceptions.NamespaceAlreadyExistsError: 409,
    exceptions.CommitFailedException: 409,
}


class PythonRestServer(HTTPServer):
    """With `protected`, each call needs the token or a signature."""

    def __init__(self, folder, protected=False):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.catalog = SqlCatalog("tests", uri=f"sqlite:///{folder}/catalog.db")
        self.protected, self.down, self.calls = protected, False, []
        self.url = f"http://127.0.0.1:{self.server_port}"
        threading.Thread(target=self.serve_forever, args=[0.02], daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()
        self.catalog.close()


class _Handler(BaseHTTPRequestHandler):
    def handle_call(self):
        body = self.rfile.read(int(self.headers["Content-Length"] or 0))
        self.server.calls.append(self.path)
        try:
            status, answer = self._answer(body)
        except tuple(STATUSES) as error:
            status, answer = STATUSES[type(error)], _error(error, STATUSES[type(error)])
        data = json.dumps(answer).encode()
        self.send_response_only(status)
        self.send_header("Content-Length", len(data))
        self.end_headers()
        self.wfile.write(data)

    do_GET = do_POST = do_DELETE = handle_call

    def _answer(self, body):
        catalog, path = self.server.catalog, urlsplit(self.path).path
        if self.server.down:
            return 503, _error("Down for repairs", 503)
        if path == "/v1/oauth/tokens":
            form = parse_qs(body.decode())
            right = (*form["client_id"], *form["client_secret"]) == CLIENT
            return (200, {"access_token": TOKEN}) if right else (401, {"error": "invalid_client"})
        if self.server.protected and not self._logged_in(body):
            return 401, _error("Not authorized", 401)
        if path == "/v1/config":
            return 200, {"defaults": {}, "overrides": {"prefix": "main"}}
        match self.command, path.removeprefix("/v1/main/").split("/"):
            case "GET", ["namespaces"]:
                return 200, {"namespaces": catalog.list_namespaces()}
            case "POST", ["namespaces"]:
                catalog.create_namespace(tuple(json.loads(body)["namespace"]))
            case "GET", ["namespaces", space]:
                catalog.load_namespace_properties(space)
            case "POST", ["namespaces", space, "register"]:
                given = json.loads(body)
                catalog.register_table((space, given["name"]), given["metadata-location"])
            case "POST", ["namespaces", space, "tables"]:
                given = json.loads(body)
                table = catalog.create_table((space, given["name"]), Schema(), given["location"])
                return 200, _loaded(table)
            case "GET", ["namespaces", space, "tables", name]:
                return 200, _loaded(catalog.load_table((space, name)))
            case "POST", ["namespaces", space, "tables", name]:
                named = {"identifier": {"namespace": [space], "name": name}}
                request = CommitTableRequest.model_validate_json(
                    json.dumps(json.loads(body) | named)
                )
                table = catalog.load_table((space, name))
                return 200, _loaded(
                    catalog.commit_table(table, request.requirements, request.updates)
                )
            case "DELETE", ["namespaces", space, "tables", name]:
                catalog.drop_table((space, name))
            case _:
                return 400, _error("No such route", 400)
        return 200, {}

    def _logged_in(self, body):
        given = self.headers["Authorization"] or ""
        found = re.search(
            r"/eu-west-1/glue/aws4_request, SignedHeaders=(\S+), Signature=(\w+)", given
        )
        if not found:
            return given == f"Bearer {TOKEN}"
        headers = {name: self.headers[name] for name in found[1].split(";")}
        request = AWSRequest(self.command, self.server.url + self.path, headers, body)
        request.context["timestamp"] = headers["x-amz-date"]
        signer = SigV4Auth(Credentials(*AWS_KEYS), "glue", "eu-west-1")
        text = signer.string_to_sign(request, signer.canonical_request(request))
        whole = headers["x-amz-content-sha256"] == hashlib.sha256(body).hexdigest()
        return whole and signer.signature(text, request) == found[2]


def _loaded(table):
    metadata = json.loads(table.metadata.model_dump_json())
    return {"metadata-location": table.metadata_location, "metadata": metadata}


def _error(message, status):
    return {"error": {"message": str(message), "type": "Error", "code": status}}
