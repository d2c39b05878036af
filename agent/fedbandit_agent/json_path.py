"""Finding a value in a user's JSON: a table's record, a feed's message, a reply."""

ABSENT = object()


def value_at(document: object, path: str) -> object:
    """The value at a path such as `user.id` or `items.0.price`, or `ABSENT`. A key that itself holds dots is found."""
    if isinstance(document, dict) and path in document:
        return document[path]
    step, dot, rest = path.partition(".")
    if isinstance(document, list) and step.isdecimal() and int(step) < len(document):
        return value_at(document[int(step)], rest) if dot else document[int(step)]
    return value_at(document[step], rest) if isinstance(document, dict) and step in document else ABSENT
