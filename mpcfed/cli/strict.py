"""A command that refuses a repeated option, where typer would keep the last value in silence."""

from collections import Counter
from typing import Any

from typer.core import TyperCommand, TyperOption


class StrictCommand(TyperCommand):
    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        _, _, given = self.make_parser(ctx).parse_args(list(args))
        for option, times in Counter(given).items():
            if times > 1 and isinstance(option, TyperOption) and _takes_one_value(option):
                message = f"{option.opts[0]} is given {times} times, but takes only one value."
                is_list = "," in (option.metavar or "")
                ctx.fail(message + " Put commas between its items." * is_list)
        return super().parse_args(ctx, args)


def _takes_one_value(option: TyperOption) -> bool:
    return not (option.multiple or option.is_flag)
