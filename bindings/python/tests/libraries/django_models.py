# databases: sqlite postgres
# in doubt: django.db.backends.base.base.BaseDatabaseWrapper.schema_editor
import os
import time
from urllib.parse import parse_qsl, urlsplit

import django
from django.conf import settings
from django.db import connection, models, transaction

database = {"ENGINE": "django.db.backends.sqlite3", "NAME": "bank.db"}
if dsn := os.environ.get("DSN"):
    options, name = dict(parse_qsl(urlsplit(dsn).query)), urlsplit(dsn).path[1:]
    database = {
        "ENGINE": "django.db.backends.postgresql",
        "NAME": name,
        "OPTIONS": options,
        "USER": "test",
    }
settings.configure(DATABASES={"default": database}, INSTALLED_APPS=["toolbox"])
django.setup()


class Account(models.Model):
    balance = models.IntegerField()
    is_open = models.BooleanField(default=True)
    payer = models.ForeignKey("self", models.CASCADE, null=True)

    class Meta:
        app_label = "toolbox"


@transaction.atomic
def transfer(source, target, amount):
    if Account.objects.filter(id=source, balance=100).update(balance=models.F("balance") - amount):
        time.sleep(0.001)
        Account.objects.filter(id=target).update(balance=models.F("balance") + amount)


saved = []


def note_saving(instance, **_):
    saved.append(instance.id)


with connection.schema_editor() as editor:
    editor.create_model(Account)
Account(id=1, balance=100).save()
payer = Account.objects.get(id=1)
payee, _ = payer.account_set.get_or_create(id=2, balance=0)
# Only now, since a get_or_create that is made again finds its row, and saves nothing.
models.signals.post_save.connect(note_saving)
with connection.cursor() as cursor:
    cursor.execute("SELECT count(*) FROM toolbox_account")
    print(cursor.fetchone(), payee.payer is payer)
transfer(1, 2, 30)

still_open = Account.objects.filter(is_open=True)
last = still_open.order_by("-id").first()
print(last.balance, last.payer.balance, len(still_open.all()))
for account in still_open.order_by("id"):
    account.is_open = False
    account.save()
print(still_open.exists(), bool(still_open), saved)
