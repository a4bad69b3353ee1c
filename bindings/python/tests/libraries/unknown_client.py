# refused: returned a Connection that cannot be recorded
import acme

acme.Connection()  # Here.
