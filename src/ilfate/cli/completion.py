"""Print the script that completes ilfate's commands, flags and choices in your shell."""

import argparse

from ilfate.cli.output import write

EXAMPLES = """
eval "$(ilfate completion bash)"                              # in ~/.bashrc
eval "$(ilfate completion zsh)"                               # in ~/.zshrc, after compinit
ilfate completion fish | source                               # in config.fish
ilfate completion powershell | Out-String | Invoke-Expression  # in $PROFILE
"""

TAKES_COMMAND = True

# Each script passes the finished words back to this command, and offers files where it prints nothing.
_SCRIPTS = {
    "bash": """\
_ilfate() {
    local words
    words=$(ilfate completion bash -- "${COMP_WORDS[@]:1:COMP_CWORD}" 2>/dev/null)
    COMPREPLY=($words)
}
complete -o default -F _ilfate ilfate
""",
    "zsh": """\
_ilfate() {
    local -a found
    found=(${(f)"$(ilfate completion zsh -- "${(@)words[2,CURRENT]}" 2>/dev/null)"})
    if (( $#found )); then compadd -a found; else _files; fi
}
compdef _ilfate ilfate
""",
    "fish": """\
complete -c ilfate -a '(ilfate completion fish -- (commandline -opc)[2..] (commandline -ct) 2>/dev/null)'
""",
    "powershell": """\
Register-ArgumentCompleter -Native -CommandName ilfate -ScriptBlock {
    param($word, $command, $cursor)
    $before = $command.CommandElements | Select-Object -Skip 1 |
        Where-Object { $_.Extent.EndOffset -lt $cursor } | ForEach-Object { $_.Extent.Text }
    ilfate completion powershell '--' @before "$word "
}
""",
}


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("shell", choices=list(_SCRIPTS))


def run(args: argparse.Namespace) -> int:
    words = args.command_line
    write([_SCRIPTS[args.shell]] if words is None else [f"{word}\n" for word in completions(words)], None)
    return 0


def completions(words: list[str]) -> list[str]:
    """Return what the last of the words after `ilfate` may become."""
    from ilfate.cli.main import COMMANDS, command_parser

    *before, typed = [word.strip() for word in words] or [""]
    options: list[str] = []
    if not before:
        options = [*COMMANDS, "--help", "--version"]
    elif before[0] in COMMANDS and "--" not in before:
        actions = command_parser(before[0])._actions
        flagged = [action for action in actions if before[-1] in action.option_strings and action.nargs != 0]
        if typed.startswith("-") and not flagged:
            options = [flag for action in actions for flag in action.option_strings]
        else:
            expected = flagged or [action for action in actions if not action.option_strings]
            options = [str(choice) for action in expected for choice in action.choices or ()]
    return [option for option in options if option.startswith(typed)]
