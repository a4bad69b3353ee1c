# refused: a copy of what acme.load() returned
import acme

record = acme.load()
record.count = 5  # Here.
