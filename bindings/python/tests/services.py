"""Just enough of GitHub, OpenAI, S3 and DynamoDB, for `website.py` to serve."""

import json
import re
from pathlib import Path
from urllib.parse import parse_qs, urlsplit


def as_json(status, value, **headers):
    return status, json.dumps(value), {"Content-Type": "application/json", **headers}


def github(method, path, query, site, log):
    """Six pull requests. Those that the log has a PATCH of are closed."""
    repository = f"{site}/github/repos/acme/tool"

    def pull(number, state="open"):
        return {"number": number, "state": state, "url": f"{repository}/pulls/{number}"}

    if path.endswith("/tool"):
        return as_json(200, {"name": "tool", "url": repository})
    if not path.endswith("/pulls"):
        number, state = int(path.rpartition("/")[2]), "closed" if method == "PATCH" else "open"
        return as_json(200, pull(number, state) | {"additions": number * 10})
    closed = set(map(int, re.findall(r"PATCH \S*/pulls/(\d+)", Path(log).read_text())))
    listed = [pull(number) for number in range(1, 7) if number not in closed]
    page, size = int(query.get("page", [1])[0]), int(query.get("per_page", [30])[0])
    more = f'<{repository}/pulls?page={page + 1}&per_page={size}>; rel="next"'
    links = {"Link": more} if page * size < len(listed) else {}
    return as_json(200, listed[(page - 1) * size : page * size], **links)


def openai(path, query, body):
    if path.endswith("/files"):
        is_last = "after" in query
        files = [{"id": name, "object": "file"} for name in (["c"] if is_last else ["a", "b"])]
        return as_json(200, {"object": "list", "data": files, "has_more": not is_last})
    question = json.loads(body)["messages"][0]["content"]
    if question == "too much":
        return as_json(429, {"error": {"message": "Slow down", "code": "rate_limit_exceeded"}})
    if json.loads(body).get("stream"):
        chunks = (json.dumps({"choices": [{"delta": {"content": it}}]}) for it in question.split())
        events = "".join(f"data: {it}\n\n" for it in [*chunks, "[DONE]"])
        return 200, events, {"Content-Type": "text/event-stream"}
    choice = {"index": 0, "message": {"role": "assistant", "content": question.upper()}}
    return as_json(200, {"id": "1", "object": "chat.completion", "choices": [choice]})


def s3(method, path, query):
    if "list-type" in query or path.endswith("/bucket"):
        is_last = "continuation-token" in query or "marker" in query
        keys = "".join(f"<Contents><Key>{it}</Key></Contents>" for it in ("c" if is_last else "ab"))
        more = "<IsTruncated>true</IsTruncated><NextContinuationToken>b</NextContinuationToken>"
        return 200, f"<ListBucketResult>{'' if is_last else more}{keys}</ListBucketResult>", {}
    return 200, f"the object\n{path}\n" if method == "GET" else "", {}


def dynamodb(body):
    if json.loads(body)["TableName"] == "absent":
        return as_json(400, {"__type": "aws#ResourceNotFoundException", "message": "No table"})
    return as_json(200, {"Item": {"id": {"S": "1"}}})


def answer(method, url, headers, body, log):
    """The status, the text and the headers, or None if it is for none of them."""
    path, query = urlsplit(url).path, parse_qs(urlsplit(url).query)
    if path.startswith("/github/"):
        return github(method, path, query, f"http://{headers['Host']}", log)
    if path.startswith("/openai/"):
        return openai(path, query, body)
    if path.startswith("/s3/"):
        return s3(method, path, query)
    return dynamodb(body) if path.startswith("/dynamodb") else None
