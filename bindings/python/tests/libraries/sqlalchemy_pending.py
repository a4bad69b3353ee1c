# refused: put the whole transaction in `with session.begin():`
import os

from sqlalchemy import create_engine
from sqlalchemy.orm import (
    DeclarativeBase,
    Mapped,
    mapped_column,
    scoped_session,
    sessionmaker,
)


class Base(DeclarativeBase):
    pass


class Account(Base):
    __tablename__ = "account"
    id: Mapped[int] = mapped_column(primary_key=True)
    balance: Mapped[int]


url = os.environ.get("DSN", "sqlite:///bank.db").replace("postgresql:", "postgresql+psycopg:")
engine = create_engine(url)
session = scoped_session(sessionmaker(engine))
Base.metadata.create_all(engine)
with session.begin():
    session.merge(Account(id=1, balance=100))

session.add(Account(id=2, balance=5))  # Here.
session.commit()
