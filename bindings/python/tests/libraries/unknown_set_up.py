# arguments: --site there
import argparse
from urllib.request import HTTPCookieProcessor, build_opener, install_opener

import acme

acme.add_options(parser := argparse.ArgumentParser())
log = acme.log_to_the_terminal()
acme.use_tenant("ana")
install_opener(build_opener(HTTPCookieProcessor()))
for _ in range(2):
    acme.send(f"/pages/{acme.tenant.get()}-{acme.next_number()}")
log.warning(parser.parse_args().site)
