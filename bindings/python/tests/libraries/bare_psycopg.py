# databases: postgres
# in doubt: Connection.commit connection.commit
import os

import psycopg
import psycopg2.extras
from psycopg.rows import dict_row

shop = psycopg.connect(os.environ["DSN"], row_factory=dict_row)
shop.execute("SELECT set_config('app.user', 'ana', false)")
shop.execute("CREATE TABLE stock (product text PRIMARY KEY, count integer)")
with shop.cursor() as cursor:
    cursor.executemany("INSERT INTO stock VALUES (%s, %s)", [("bolt", 1), ("nut", 2)])
    print(cursor.execute("SELECT sum(count) FROM stock").fetchone(), cursor.description[0].name)
shop.commit()
with shop.transaction():
    shop.execute("UPDATE stock SET count = 5 WHERE product = 'nut'")
print(shop.execute("SELECT current_setting('app.user')").fetchone())
shop.close()

older = psycopg2.connect(os.environ["DSN"])
cursor = older.cursor()
psycopg2.extras.execute_values(cursor, "INSERT INTO stock VALUES %s", [("gear", 3), ("cog", 4)])
cursor.execute("SELECT product FROM stock ORDER BY 1")
print(cursor.fetchall())
older.commit()
