"""Reaching a server, and what is said when that cannot be done."""

import pickle
import shutil
import subprocess

import libqueue
import pytest
from postgres import PgBouncer, Postgres, vacant_port
from servers import eventually

PASSWORD = "s3cr/t @é"
ESCAPED = "s3cr%2Ft%20%40%C3%A9"


@pytest.fixture(scope="module")
def guarded():
    """Over TCP it wants a password, and TLS with a certificate for localhost."""
    with Postgres() as server:
        server.sql(f"alter role test password '{PASSWORD}'")
        server.sql("create role holder login superuser")
        server.stop()
        certificate = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes "
        script = f"""{certificate} -subj /CN=authority -keyout ca.key -out ca.crt
            {certificate} -subj /CN=stranger -keyout other.key -out other.crt
            {certificate} -subj /CN=localhost -keyout server.key -out server.crt -CA ca.crt \
                -CAkey ca.key -addext subjectAltName=DNS:localhost -addext basicConstraints=CA:false
            {certificate.replace("-x509", "")} -subj /CN=holder -keyout client.key |
                openssl x509 -req -CA ca.crt -CAkey ca.key -out client.crt
            printf 'local all all trust\nhostssl all holder all cert\n' >pg_hba.conf
            echo 'hostssl all all all scram-sha-256' >>pg_hba.conf
            chown --reference=. server.key"""
        subprocess.run(["sh", "-ec", script], cwd=server.data, check=True, capture_output=True)
        server.settings += ["ssl=on", "ssl_ca_file=ca.crt"]
        server.start()
        yield server


def login(server, password=ESCAPED, host="127.0.0.1", query=""):
    return f"postgres://test:{password}@{host}:{server.port}/postgres{query}"


def test_a_password_comes_from_the_address_a_variable_or_a_file(app, guarded):
    app(f"printf address | lq --store '{login(guarded)}' enqueue q")
    app.env |= {"LQ_STORE": "postgres://", "PGHOST": "127.0.0.1", "PGPORT": str(guarded.port)}
    app.env |= {"PGUSER": "test", "PGDATABASE": "postgres", "HOME": str(app.folder)}
    app.fails("lq stats", 1, "wants a password")
    app(f"printf variable | PGPASSWORD='{PASSWORD}' lq enqueue q")
    (app.folder / ".pgpass").write_text(f"other:*:*:*:no\r\n\r\n*:*:*:test:{PASSWORD}\r\n")
    (app.folder / ".pgpass").chmod(0o600)
    assert [body for body, _ in app.messages("q")] == ["address", "variable"]


def test_tls_is_checked_as_far_as_sslmode_asks(guarded):
    def connect(host, mode, authority):
        query = f"?sslmode={mode}&sslrootcert={guarded.data}/{authority}.crt"
        return libqueue.open(login(guarded, host=host, query=query)).queues()

    connect("localhost", "verify-full&hostaddr=127.0.0.1", "ca")
    connect("127.0.0.1", "verify-ca", "ca")
    for mode, authority in [("verify-full", "ca"), ("verify-ca", "other")]:
        with pytest.raises(libqueue.Error, match="certificate"):
            connect("127.0.0.1", mode, authority)
    # As libpq does, it then tries without TLS.
    with pytest.raises(libqueue.Error, match=r"sslrootcert; and without: .*no encryption"):
        connect("127.0.0.1", "prefer", "other")


@pytest.mark.parametrize("key", ["rsa:2048", "ec -pkeyopt ec_paramgen_curve:P-521"])
def test_a_certificate_from_plain_openssl_commands_is_used_or_explained(key):
    with Postgres() as server:
        server.stop()
        script = f"""
            openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=authority -keyout ca.key -out ca.crt
            openssl req -newkey {key} -nodes -subj /CN=localhost -keyout server.key |
                openssl x509 -req -CA ca.crt -CAkey ca.key -out server.crt
            echo 'hostssl all all all trust' >pg_hba.conf
            chown --reference=. server.key"""
        subprocess.run(["sh", "-ec", script], cwd=server.data, check=True, capture_output=True)
        server.settings += ["ssl=on"]
        server.start()
        address = server.tcp_address("postgres")
        if key.startswith("rsa"):
            assert libqueue.open(address).queues() == []
        else:
            with pytest.raises(libqueue.Error, match="its key may not be RSA"):
                libqueue.open(address).queues()


def test_a_client_can_log_in_with_a_certificate(guarded):
    def connect(**files):
        files = {"sslcert": "client.crt", "sslkey": "client.key", "sslrootcert": "ca.crt"} | files
        query = "".join(f"&{name}={guarded.data}/{file}" for name, file in files.items())
        address = f"postgres://holder@127.0.0.1:{guarded.port}/postgres?sslmode=verify-ca{query}"
        libqueue.open(address).queues()

    connect()
    for files, cause in [
        ({"sslkey": "client.crt"}, "no unencrypted key"),
        ({"sslcert": "ca.crt"}, "not the key of sslcert"),
        ({"sslcert": "other.crt", "sslkey": "other.key"}, "refuses this client's sslcert"),
        ({"sslrootcert": "ca.key"}, "no certificate"),
        ({"sslrootcert": "other.crt"}, "name that in sslrootcert"),
    ]:
        with pytest.raises(libqueue.Error, match=cause):
            connect(**files)


def test_a_server_without_tls_is_refused_if_that_is_required(server):
    with pytest.raises(libqueue.Error, match="TLS"):
        libqueue.open(server.tcp_address("postgres") + "?sslmode=require").queues()


@pytest.mark.parametrize(
    "address",
    [
        "postgres://test:hunter2@127.0.0.1:{port}/postgres",
        "postgres://test@127.0.0.1:{port}/postgres?password=hunter2",
        "postgres://test:hunter2@127.0.0.1:{vacant}/postgres",
        "postgres://test:hunter2@127.0.0.1:x/postgres",
        "postgres://test:hunter2/x@127.0.0.1:{vacant}/postgres",
        "postgres://test:x?hunter2@127.0.0.1:{vacant}/postgres",
        "postgres://test@127.0.0.1:{vacant}/postgres?pasword=hunter2",
        "postgres://test@127.0.0.1:{port}/postgres&password=hunter2",
        "postgres://test@127.0.0.1:{port}&password=hunter2",
        "host=127.0.0.1 port={port} password=hunter2",
        "jdbc:postgresql://127.0.0.1:{port}/postgres?password=hunter2",
        "postgres//test:hunter2@127.0.0.1:{port}/postgres",
        "POSTGRESQL://test:hunter2@127.0.0.1:{port}/postgres",
        "postgresql+psycopg://test:hunter2@127.0.0.1:{port}/postgres",
    ],
)
def test_no_error_shows_the_password(app, guarded, address):
    app.env["LQ_STORE"] = address.format(port=guarded.port, vacant=vacant_port())
    for command in ["printf x | lq enqueue q", "lq runs", "lq check", "lq --help", app.script("")]:
        status, stdout, stderr = app.run(command)
        assert "hunter2" not in stdout + stderr and (status != 0 or command == "lq --help")
    assert [it.name for it in app.folder.iterdir()] == ["app0.py"]


@pytest.mark.parametrize(
    "rest",
    [":hunter2@localhost/shop", ":a/b \\hunter2@localhost", "@localhost:1?password=a@hunter2"],
)
def test_an_address_in_the_wrong_place_is_not_repeated(app, rest):
    python = ["", "run --id x ", "worker jobs.py --stroe "]
    commands = ["lq ", "lq ls ", "lq runs show ", "lq ls --json="]
    for command in commands + [f"python -m libqueue {it}" for it in python]:
        status, stdout, stderr = app.run(f"{command}'postgres://test{rest}'")
        assert status != 0 and "hidden" in stderr and "hunter2" not in stdout + stderr, stderr


def test_the_command_to_resume_a_script_has_no_password(app, guarded):
    (app.folder / "empty.py").touch()
    status, _, stderr = app.run(f"python -m libqueue run --store '{login(guarded)}' empty.py")
    assert status == 0 and "to resume it" in stderr and "s3cr" not in stderr


def test_a_backup_to_an_address_is_refused(app, guarded, monkeypatch):
    monkeypatch.chdir(app.folder)
    store = libqueue.open("jobs")
    for address in [login(guarded), f"tcp://127.0.0.1:{vacant_port()}"]:
        app.fails(f"lq --store jobs backup '{address}'", 1, "goes to a directory")
        with pytest.raises(libqueue.InvalidError, match="goes to a directory"):
            store.backup(address)
    assert [it.name for it in app.folder.iterdir()] == ["jobs"]


def test_no_location_pickle_log_or_run_has_the_password(app, guarded):
    app.env["LQ_STORE"] = address = login(guarded, query="?schema=secret")
    store = libqueue.open(address)
    assert "s3cr" not in f"{store.location} {store!r} {pickle.dumps(store)}"
    assert pickle.loads(pickle.dumps(store)).queues() == []
    script = app.script("""
        import multiprocessing

        @libqueue.activity
        def send(store, run): return store.enqueue("q", run.id)

        @libqueue.workflow
        def outer(store): send(store, libqueue.start(inner))

        @libqueue.task
        def inner(): pass

        def put(store): store.enqueue("q", "child")

        if __name__ == "__main__":
            store.run(outer, store)
            with multiprocessing.get_context("spawn").Pool(1) as pool:
                pool.map(put, [store])
    """)
    said = app(f"""exec 2>&1; {script}
        lq submit -- lq enqueue q; lq runs work --until-idle; lq runs; lq workers""")
    assert store.stats("q").ready == 3
    dump = guarded.sql("select string_agg(encode(value, 'escape'), '') from secret.entry")[0][0]
    assert "outer" in dump and "s3cr" not in said + dump


def test_each_obstacle_is_named(app, server, guarded, database, sql):
    def refusal(address):
        status, _, stderr = app.run(f"printf x | lq --store '{address}' enqueue q")
        assert status != 0
        return stderr

    assert 'password authentication failed for user "test"' in refusal(login(guarded, "wrong"))
    assert 'database "absent" does not exist' in refusal(server.address("absent"))
    assert "Connection refused" in refusal(f"postgres://test@127.0.0.1:{vacant_port()}/x")
    sql("create role stranger login")
    assert "cannot create the schema" in refusal(server.address(database, "stranger"))
    app("printf x | lq enqueue q")
    assert "permission denied for schema lq" in refusal(server.address(database, "stranger"))
    sql("create database latin encoding latin1 template template0")
    assert "LATIN1" in refusal(server.address("latin"))
    assert "schema's name" in refusal(server.address(database) + "&schema=a;b")
    sql("insert into lq.feature (name) values ('teleport')")
    assert 'uses the feature "teleport"' in refusal(server.address(database))
    sql("update lq.store set version = 99")
    assert "has version 99" in refusal(server.address(database))
    assert sql("select count(*) from lq.messages") == [(1,)]


def test_a_role_that_owns_an_empty_schema_needs_nothing_else(server, database, sql):
    sql("create role tenant login; create schema tenant authorization tenant")
    sql("create role member login in role tenant")
    for role in ["member", "tenant"]:
        address = server.address(database, role) + "&schema=Tenant&keepalives_idle=9"
        libqueue.open(address).enqueue("q", "x")
    assert sql("select ready from tenant.queues") == [(2,)]


def test_the_primary_is_chosen_and_a_standby_alone_is_named(app):
    with Postgres() as primary, Postgres(primary=primary) as standby:
        app.fails(f"lq --store '{standby.address('postgres')}' stats", 75, "it is a standby")
        ports = [vacant_port(), standby.port, primary.port]
        hosts = ",".join(f"127.0.0.1:{port}" for port in ports)
        app(f"printf x | lq --store postgres://test@{hosts}/postgres enqueue q")
        assert primary.sql("select ready from lq.queues") == [(1,)]


def test_through_a_pooler_in_session_mode_all_works(app, server, database):
    with PgBouncer(server, "session") as pooler:
        app.env["LQ_STORE"] = pooler.address(database)
        for _ in range(3):
            assert app("printf x | lq enqueue q; lq dequeue q") == "x"
        holder = app.start(app.script("""
            txn = store.transaction()
            txn.dequeue("q", wait=60)
            time.sleep(3600)
        """))  # fmt: skip
        app("printf held | lq enqueue q")
        eventually(lambda: app.json("claims"))
        holder.kill()
        assert app("lq dequeue q --wait 60s") == "held"


def test_through_a_pooler_in_transaction_mode_only_consumers_are_refused(app, server, database):
    with PgBouncer(server, "transaction") as pooler:
        pooled = libqueue.open(pooler.address(database))
        for number in range(20):
            pooled.enqueue("q", str(number))
        with pytest.raises(libqueue.Error, match="transaction mode"):
            pooled.transaction().dequeue("q")
        id = app(f"lq --store {pooler.address(database)} submit -- true").strip()
        app.start("lq runs work")
        app(f"lq --store {pooler.address(database)} runs wait {id}")
        assert pooled.stats("q").ready == 20


@pytest.mark.parametrize(
    "worker",
    ["python -m libqueue worker jobs.py", "lq runs work", "lq work q -- true", "lq schedule run"],
)
def test_a_worker_behind_a_pooler_in_transaction_mode_exits(app, server, database, worker):
    (app.folder / "jobs.py").write_text("import libqueue\n@libqueue.task\ndef job(): pass\n")
    with PgBouncer(server, "transaction") as pooler:
        app.env["LQ_STORE"] = pooler.address(database)
        status, _, stderr = app.run(worker)
    assert status != 0 and stderr.count("transaction mode") == 1, stderr


def test_a_store_that_is_dropped_is_not_taken_for_an_empty_one(store, sql):
    store.enqueue("q", "x")
    sql("drop schema lq cascade")
    with pytest.raises(libqueue.Error, match="lq"):
        store.enqueue("q", "y")


def test_the_library_needs_no_libpq():
    needed = subprocess.check_output([shutil.which("ldd"), libqueue._native.__file__], text=True)
    assert "libc" in needed and "libpq" not in needed and "libssl" not in needed
