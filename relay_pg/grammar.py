"""The grammar of `relay_schedule`, as SQL for the installer."""


def grammar_sql() -> str:
    return ""
