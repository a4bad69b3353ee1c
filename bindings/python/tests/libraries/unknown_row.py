# refused: a copy of a Row loses its _session
import acme

row = acme.Session().get()  # Here.
row.count = 5
