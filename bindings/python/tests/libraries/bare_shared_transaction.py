# refused: gives an activity a connection with changes that are not committed
import sqlite3

import pandas

shop = sqlite3.connect("shop.db")
shop.execute("DELETE FROM stock")
pandas.DataFrame({"n": [1]}).to_sql("numbers", shop)  # Here.
