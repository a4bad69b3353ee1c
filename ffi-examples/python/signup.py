"""Mail after sign-up, sent in the background.

gunicorn --preload signup:app
python -m libqueue worker signup --jobs 2
"""

import os
import smtplib
from datetime import datetime, timedelta

import flask
import libqueue

app = flask.Flask(__name__)
store = libqueue.open()
store.configure_runs("mail", rate="5/s", keep="30d")
PASSING = (ConnectionError, smtplib.SMTPServerDisconnected)


@libqueue.task(queue="mail", retries=5, retry_on=PASSING, timeout=30)
def send(address: str, subject: str) -> None:
    with smtplib.SMTP(os.environ.get("SMTP_SERVER", "localhost")) as server:
        libqueue.emit("progress", "connected")
        server.sendmail("shop@example.org", address, f"Subject: {subject}\n")


@libqueue.task(cron="0 3 * * *", tz="Europe/Berlin")
def report_failures() -> None:
    failed = store.runs(
        queue="mail", state="failed", since=datetime.now().astimezone() - timedelta(1)
    )
    send.start("ops@example.org", f"{len(failed)} mails failed")


@app.post("/signup")
def sign_up() -> str:
    address = flask.request.form["address"]
    return send.options(group=address).start(address, "Welcome").id


@app.get("/mail/<id>")
def progress(id: str) -> dict[str, object]:
    return {"state": store.run_info(id).state, "progress": [it.value for it in store.events(id)]}
