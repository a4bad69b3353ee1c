# arguments: docs/readme.txt out.txt docs/copy.txt
import os

import click
import tenacity


@tenacity.retry(stop=tenacity.stop_after_attempt(2))
def remove(path):
    os.remove(path)


@click.command()
@click.argument("source", type=click.File())
@click.argument("target", type=click.File("w"))
@click.argument("spare", type=click.Path(exists=True))
def main(source, target, spare):
    remove(spare)
    for line in source:
        target.write(line.upper())
        target.flush()
        click.echo("copied " + line.strip())


main()
