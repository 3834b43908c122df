"""Print the Markdown tables that the documentation quotes."""


def print_row(*cells: object) -> None:
    print(f"| {' | '.join(map(str, cells))} |", flush=True)


def print_header(*cells: str) -> None:
    print_row(*cells)
    print(f"|---|{'--:|' * (len(cells) - 1)}")
