"""A command's flags and its help, from its class of settings. That class checks the values too."""

import inspect
from typing import get_origin

import click

import remnant
from remnant.settings import privacy, research
from remnant.settings.base import Flag, Settings, run_command
from remnant.settings.shared import MORE

_EVERYDAY, _FURTHER = "Options", "further"


class Command(click.Command):
    def __init__(self, name: str, summary: str) -> None:
        wanted = "StudyOptions" if name == "study" else f"{name.title().replace('-', '')}Settings"
        self._kind: type[Settings] = getattr(privacy, wanted, None) or getattr(research, wanted)
        # The command's own settings come before those that it shares.
        order = [field for each in self._kind.__mro__ for field in vars(each).get("__annotations__", ())]
        self._flags = dict(sorted(self._kind.flags().items(), key=lambda pair: order.index(pair[0])))
        parameters = [self._parameter(field, flag) for field, flag in self._flags.items()]
        if any(flag.takes_more for flag in self._flags.values()):
            parameters.append(click.Argument([_FURTHER], nargs=-1, metavar=""))
        about = inspect.cleandoc(self._kind.__doc__ or "") if name == "audit" else ""
        super().__init__(name, params=parameters, help=f"{summary}\n\n{about}")

    def _parameter(self, field: str, flag: Flag) -> click.Parameter:
        declared = self._kind.model_fields[field]
        if flag.is_argument:
            many, needed = (flag.metavar or "").endswith("..."), declared.is_required()
            shown = flag.metavar if needed else f"[{flag.metavar}]"
            return click.Argument([field], nargs=-1 if many else 1, required=needed, metavar=shown)
        names = [f"--{each.replace('_', '-')}" for each in dict.fromkeys([flag.flag or flag.name or field, field])]
        if declared.annotation is bool:
            return click.Option([field, *names], is_flag=True, default=None)
        # A list with no name for its values is typed with commas.
        is_list = isinstance(declared.default, list | dict) or get_origin(declared.annotation) is list
        return click.Option([field, *names], multiple=is_list and bool(flag.metavar), metavar=flag.metavar or "X")

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        sections: dict[str, list[tuple[str, str]]] = {"Arguments": [], _EVERYDAY: [], MORE: []}
        for parameter, (field, flag) in zip(self.params, self._flags.items(), strict=False):
            typed = " ".join(filter(None, [parameter.opts[0] * (not flag.is_argument), parameter.metavar]))
            title = "Arguments" if flag.is_argument else flag.section or _EVERYDAY
            sections.setdefault(title, []).append((typed, flag.help + self._default_of(field, flag)))
        for title in filter(sections.get, sections):
            with formatter.section(title):
                formatter.write_dl(sections[title])

    def _default_of(self, field: str, flag: Flag) -> str:
        if (declared := self._kind.model_fields[field]).is_required():
            return " Required." * (not flag.is_argument)
        if (default := declared.default) is False or default in (None, [], {}):
            return ""
        return f" Default: {','.join(map(str, default)) if isinstance(default, list) else default}."

    def invoke(self, ctx: click.Context) -> None:
        given = {
            name: (list(value) or None) if isinstance(value, tuple) else value for name, value in ctx.params.items()
        }
        if further := given.pop(_FURTHER, None):
            field = next(field for field, flag in self._flags.items() if flag.takes_more)
            given[field] = (listed := given[field]) and [*listed, *further]
        name = (self.name or "").replace("-", "_")

        def work(settings: Settings) -> int | None:
            # The command's own modules are imported only now, so that a mistyped setting is reported at once.
            carry_out = getattr(getattr(remnant, name, None), "__wrapped__", None)
            results = [carry_out(settings)] if carry_out else []
            from remnant.cli import printing

            return getattr(printing, name)(settings, *results)

        ctx.exit(run_command(self._kind, given, name, work) or 0)
