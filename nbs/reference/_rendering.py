"""Render numpydoc docstrings and argparse help as Markdown, for `api.ipynb`.

The notebook stores the results, so `tests/test_manual.py` fails until it is run again after a
change to a public docstring, a signature or an option's help.
"""

import argparse
import inspect
import re
import textwrap

from IPython.display import Markdown

_LINE_WIDTH = 88
_FIELD_SECTIONS = 'Parameters', 'Attributes', 'Returns', 'Raises', 'Warns'


def parse_sections(docstring: str) -> dict[str, str]:
    "Split a numpydoc docstring into its sections. The summary has the key `''`."
    summary, *parts = re.split(r'^(\w[\w ]*)\n-{3,}\n', inspect.cleandoc(docstring), flags=re.M)
    return {'': summary.strip()} | dict(zip(parts[::2], map(str.strip, parts[1::2])))


def _escape_text(text: str) -> str:
    "Escape the Markdown syntax in `text`, except in code spans."
    return re.sub(r'(`[^`]*`)|([*$|\\])', lambda match: match[1] or f'\\{match[2]}', text)


def _format_fields(section: str) -> str:
    "Format the `name : type` entries of a docstring section as a list."
    items = []
    for entry in re.split(r'\n(?=\S)', section):
        header, _, description = entry.partition('\n')
        name, _, type_name = header.partition(' : ')
        item = f'- **{_escape_text(name)}**'
        if type_name:
            # Pandoc would replace unescaped quotes with typographic ones.
            item += ' (*{}*)'.format(_escape_text(type_name).replace("'", r'\''))
        if description.strip():
            item += f': {_escape_text(description.strip())}'
        items.append(item)
    return '\n'.join(items)


def _format_examples(section: str) -> str:
    "Enclose each doctest paragraph in a code block."
    return '\n\n'.join(
        f'```python\n{paragraph}\n```' if paragraph.startswith('>>>') else paragraph
        for paragraph in section.split('\n\n')
    )


def _format_parameter(parameter: inspect.Parameter) -> str:
    default = parameter.default
    if default is not parameter.empty and hasattr(default, '__name__'):
        return f'{parameter.name}={default.__name__}'  # A module's `repr` has a local path.
    return str(parameter.replace(annotation=parameter.empty))


def _format_signature(name: str, function: object) -> str:
    "Format the signature of `function` as a code block, without `self` or annotations."
    arguments = []
    for parameter in inspect.signature(function).parameters.values():
        has_star = any(argument.startswith('*') for argument in arguments)
        if parameter.kind is parameter.KEYWORD_ONLY and not has_star:
            arguments.append('*')
        if parameter.name != 'self':
            arguments.append(_format_parameter(parameter))
    signature = textwrap.fill(
        f'{name}({", ".join(arguments)})',
        _LINE_WIDTH,
        subsequent_indent='    ',
        break_long_words=False,
    )
    return f'```python\n{signature}\n```'


def _format_object(name: str, api_object: object, heading_level: int) -> str:
    sections = parse_sections(api_object.__doc__)
    blocks = [f'{"#" * heading_level} {name}']
    # A class without parameters is not constructed by users, or inherits fastai's constructor.
    if inspect.isroutine(api_object) or 'Parameters' in sections:
        blocks.append(_format_signature(name.rpartition('.')[2], api_object))
    blocks.append(_escape_text(sections.pop('')))
    for title, section in sections.items():
        if title in _FIELD_SECTIONS:
            content = _format_fields(section)
        elif title == 'Examples':
            content = _format_examples(section)
        else:
            content = _escape_text(section)
        blocks += [f'**{title}**', content]
    return '\n\n'.join(blocks)


def render_objects(*api_objects: object) -> Markdown:
    "Render the signature and the docstring of each function or class."
    return Markdown('\n\n'.join(_format_object(item.__name__, item, 3) for item in api_objects))


def render_class(cls: type, member_names: str) -> Markdown:
    "Render `cls`, and then its methods and properties in the space-separated `member_names`."
    blocks = [_format_object(cls.__name__, cls, 3)]
    for name in member_names.split():
        blocks.append(_format_object(f'{cls.__name__}.{name}', getattr(cls, name), 4))
    return Markdown('\n\n'.join(blocks))


def _format_argument(action: argparse.Action) -> str:
    "Format a command-line argument as it is typed, such as `--time COLUMN`."
    if action.nargs == 0:
        return action.option_strings[-1]
    value = action.metavar or '|'.join(action.choices or [action.dest.upper()])
    return ' '.join([*action.option_strings[-1:], value])


def _format_command(parser: argparse.ArgumentParser) -> str:
    usage = [parser.prog]
    groups = []
    # argparse has no public access to the arguments, and `format_help` varies by Python version.
    for group in parser._action_groups:
        items = []
        for action in group._group_actions:
            argument = _format_argument(action)
            if action.required:
                usage.append(argument)
            elif not action.option_strings:
                usage.append(f'[{argument}]')
            help_text = _escape_text(action.help.replace('%%', '%'))
            items.append(f'- `{argument}`: {help_text}')
        if items:
            groups += [f'**{group.title[0].upper()}{group.title[1:]}**', '\n'.join(items)]
    usage_block = f'```sh\n{" ".join(usage)} [options]\n```'
    return '\n\n'.join([f'### {parser.prog}', usage_block, parser.description, *groups])


def render_commands(parser: argparse.ArgumentParser) -> Markdown:
    "Render the usage and the help of each subcommand of `parser`."
    (subparsers,) = parser._subparsers._group_actions
    return Markdown('\n\n'.join(map(_format_command, subparsers.choices.values())))
