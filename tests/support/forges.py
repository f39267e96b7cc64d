"""The comment APIs of GitHub and GitLab on a loopback backend. They take only what the forges' references describe.

GitHub: REST API, "Issue comments" and "Get the authenticated user". GitLab: "Notes API", "Merge requests".
"""

import json
from urllib.parse import parse_qs, urlsplit

TOKEN = "hunter2"


class Forge:
    def __init__(self, backend):
        self.comments = []
        self.may_write = True
        self._backend = backend
        backend.routes[self.path] = self._collection
        backend.routes[f"{self.api}/user"] = lambda _: self.me

    def add(self, body, author):
        comment = {"id": 1000 + len(self.comments), "body": body, self.author_key: author}
        self.comments.append(comment)
        self._backend.routes[f"{self.edit_path}/{comment['id']}"] = lambda sent: self._edit(sent, comment)
        return comment

    def _collection(self, sent):
        if sent.headers["Authorization"] != f"Bearer {TOKEN}":
            return 401, {"message": f"Bad credentials: {sent.headers['Authorization']}"}
        if sent.method == "POST":
            return self._refusal(sent) or (201, self.add(json.loads(sent.body)["body"], self.author))
        query = {name: int(value) for name, (value,) in parse_qs(urlsplit(sent.target).query).items()}
        size, page = min(query.pop("per_page", 20), 100), query.pop("page", 1)
        more = {"Link": f'<{self._backend.url}{self.path}?page={page + 1}>; rel="next"'}
        comments = self.comments[:: self.order][size * (page - 1) : size * page]
        return (400, {}) if query else (200, comments, more if size * page < len(self.comments) else {})

    def _edit(self, sent, comment):
        if refusal := (404, {}) if sent.method != self.edit_method else self._refusal(sent):
            return refusal
        comment.update(json.loads(sent.body))
        return 200, comment

    def _refusal(self, sent):
        fields = json.loads(sent.body)
        if (
            sent.headers["Content-Type"] != "application/json"
            or list(fields) != ["body"]
            or len(fields["body"]) > 65536
        ):
            return 422, {"message": "Validation Failed"}
        return None if self.may_write and sent.headers["User-Agent"] else (403, {"message": "Not accessible"})


class GitHub(Forge):
    api, path = "/api/v3", "/api/v3/repos/acme/tools/issues/7/comments"
    edit_method, edit_path = "PATCH", "/api/v3/repos/acme/tools/issues/comments"
    author_key, order = "user", 1

    def __init__(self, backend):
        self.me = 403, {"message": "Resource not accessible by integration"}
        self.author, self.stranger = {"id": 1, "type": "Bot"}, {"id": 2, "type": "User"}
        super().__init__(backend)
        self.env = {"GITHUB_ACTIONS": "true", "GITHUB_API_URL": backend.url + self.api, "GITHUB_TOKEN": TOKEN}
        self.env |= {"GITHUB_REPOSITORY": "acme/tools", "GITHUB_REF": "refs/pull/7/merge"}


class GitLab(Forge):
    api, path = "/api/v4", "/api/v4/projects/acme%2Fall%2Ftools/merge_requests/7/notes"
    edit_method, edit_path = "PUT", path
    author_key, order = "author", -1

    def __init__(self, backend):
        self.author, self.stranger = {"id": 1}, {"id": 2}
        self.me = 200, self.author
        super().__init__(backend)
        self.env = {"GITLAB_CI": "true", "CI_API_V4_URL": backend.url + self.api, "GITLAB_TOKEN": TOKEN}
        self.env |= {"CI_MERGE_REQUEST_PROJECT_ID": "acme/all/tools", "CI_PROJECT_ID": "9", "CI_MERGE_REQUEST_IID": "7"}
