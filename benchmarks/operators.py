import click
@click.command()
def operators(): pass
