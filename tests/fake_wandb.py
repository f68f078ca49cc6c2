"""A minimal W&B server on loopback, which accepts runs, artifacts and views."""

import gzip
import http.server
import json
import re

API_KEY = "a" * 40
TEAM = "my-team"
_USER = {
    **dict.fromkeys(("entity", "username", "name"), "me"),
    **dict.fromkeys(("email", "admin", "flags", "deletedAt", "apiKeys")),
    "id": "1",
    "teams": {"edges": [{"node": {"name": TEAM}}]},
}
_PROJECT = {"id": "1", "name": "rce-vision", "entity": {"id": "1", "name": "me"}}


class FakeWandb(http.server.ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.is_down = False
        self.last_operation_before_outage = None
        self.request_bodies = []
        self.run_updates = []
        self.history = {}
        self.views = []
        self.artifacts = []

    def handle_error(self, *_):
        pass  # Some tests kill the client.

    def execute_operation(self, operation, variables):
        self.is_down = operation == self.last_operation_before_outage
        run = {"id": "1", "name": variables.get("name"), "displayName": "run", "config": "{}"}
        if operation == "UpsertBucket":
            self.run_updates.append(variables)
            project = _PROJECT | {"name": variables["project"]}
            return {"upsertBucket": {"bucket": run | {"project": project}, "inserted": True}}
        if operation == "RunResumeStatus":
            lines = self.history.get(variables["name"], [])
            stored = {
                "historyLineCount": len(lines),
                "historyTail": json.dumps(lines[-1:]),
                "summaryMetrics": lines[-1] if lines else "{}",
                "eventsTail": "[]",
                "eventsLineCount": 0,
                "logLineCount": 0,
                "wandbConfig": '{"t": {}}',
            }
            return {"model": _PROJECT | {"bucket": run | stored if lines else None}}
        if operation == "UpsertView2":
            self.views.append(variables)
            return {"upsertView": {"view": {"id": "1", "name": variables["name"]}}}
        if operation == "CreateRunFiles":
            url = f"http://127.0.0.1:{self.server_port}/upload"
            files = [{"name": name, "uploadUrl": url} for name in variables["files"]]
            return {"createRunFiles": {"runID": "1", "uploadHeaders": [], "files": files}}
        if operation == "CreateArtifact":
            self.artifacts.append(variables["input"]["artifactTypeName"])
            stored = {"id": "1", "state": "COMMITTED", "artifactSequence": {}}
            return {"createArtifact": {"artifact": stored}}
        return {"viewer": _USER, "project": None}


class _Handler(http.server.BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        if self.headers["Content-Encoding"] == "gzip":
            body = gzip.decompress(body)
        self.server.request_bodies.append(body)
        if self.server.is_down:
            return self.send_error(503)
        request, response = json.loads(body), {}
        if self.path.endswith("/file_stream"):
            history_file = request.get("files", {}).get("wandb-history.jsonl", {})
            run_id = self.path.split("/")[-2]
            self.server.history.setdefault(run_id, []).extend(history_file.get("content", []))
        else:
            operation = re.search(r"(?:query|mutation) (\w*)", request["query"])[1]
            response = {
                "data": self.server.execute_operation(operation, request.get("variables") or {})
            }
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        return self.wfile.write(json.dumps(response).encode())

    def do_PUT(self):
        self.server.request_bodies.append(self.rfile.read(int(self.headers["Content-Length"])))
        self.send_response(200)
        self.end_headers()

    def log_message(self, *_):
        pass
