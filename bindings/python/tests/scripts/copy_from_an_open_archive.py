# refused: it read from logs/old.log.gz
import gzip
import shutil

log = gzip.open("logs/old.log.gz")
log.readline()
with open("rest.log", "wb") as rest:
    shutil.copyfileobj(log, rest)  # Here.
print(log.read())
