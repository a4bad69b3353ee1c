# refused: whose class a resumed run could not find
import acme

try:
    acme.fail()  # Here.
except acme.error_for(7):
    print("caught")
