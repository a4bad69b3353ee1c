import acme
import libqueue

libqueue.adapt(acme.Connection, state=["token"])
connection = acme.Connection()
connection.log_in()
acme.send(f"/pages/{connection.token}")
