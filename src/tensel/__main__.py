"""`python -m tensel` is the `tensel` command."""

from tensel.cli import main

if __name__ == "__main__":
    main(prog_name="tensel")
