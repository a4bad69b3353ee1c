# refused: would use the network through acme outside a step
import acme

acme.Users() << "dee"  # Here.
