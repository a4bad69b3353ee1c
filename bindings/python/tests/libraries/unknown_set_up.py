# arguments: --site there
import argparse

import acme

acme.add_options(parser := argparse.ArgumentParser())
log = acme.log_to_the_terminal()
acme.send("/pages/a")
log.warning(parser.parse_args().site)
