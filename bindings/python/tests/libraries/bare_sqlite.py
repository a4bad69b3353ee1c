# in doubt: Connection.commit Connection.executescript
import sqlite3

import pandas

shop = sqlite3.connect("shop.db")
shop.row_factory = sqlite3.Row
shop.executescript("PRAGMA foreign_keys = ON; SELECT 1")
cursor = shop.cursor()
cursor.execute("CREATE TABLE IF NOT EXISTS sale (product TEXT REFERENCES stock, count INTEGER)")
cursor.execute("INSERT OR IGNORE INTO stock VALUES ('cog', 5)")
shop.commit()
cursor.execute("INSERT OR IGNORE INTO stock VALUES ('cog', 6)")
for row in shop.execute("SELECT * FROM stock"):
    cursor.execute("INSERT INTO sale VALUES (?, ?)", (row["product"], row["count"]))
    print(cursor.lastrowid)
try:
    cursor.execute("INSERT INTO sale VALUES ('unknown', 1)")
except sqlite3.IntegrityError as error:
    print(error)
shop.commit()
cursor.executemany("DELETE FROM sale WHERE count = ?", ((n,) for n in range(2)))
print(cursor.rowcount)
shop.rollback()
with shop:
    shop.execute("UPDATE sale SET count = count + 1")
shop.row_factory = None
print(pandas.read_sql("SELECT sum(count) AS n FROM sale", shop).n[0])
shop.close()
