# refused: opens a database in memory
import sqlite3

sqlite3.connect(":memory:")  # Here.
