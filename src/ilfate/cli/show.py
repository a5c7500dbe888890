"""Explain one method: its fate and the evidence, its instantiations, IL, call sites and machine code.

With '-- COMMAND', run the program and show the machine code that the JIT made for the method at each tier.
The program keeps its own streams and exit status; the report goes to stderr, or to -o."""

import argparse

from ilfate.base.errors import NoMatchError, UsageError
from ilfate.cli import trace_source
from ilfate.cli.build_options import BUILD_HELP, add_build_options, build_from, reporting
from ilfate.cli.console import note, warn
from ilfate.cli.output import add_output_options, chosen_format, emit

TAKES_COMMAND = True
EXAMPLES = """
ilfate show 'Shop.Money::Add'                     # in the project's folder
ilfate show out/Shop 'Parse(string)' --no-il
ilfate show out/Shop 0x7a2c4                      # the method that holds an address
ilfate show out/Shop Shop+0x7a2c4 --json
ilfate show Money.Add -- dotnet App.dll           # the JIT's code, for each tier
"""

_FEW = 5


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("build", nargs="?", metavar="BUILD", help=f"{BUILD_HELP}; default: here")
    parser.add_argument(
        "subject", metavar="PATTERN|ADDRESS", help="Name, Ns.Type::Name(int), 0x7a2c4, App+0x7a2c4"
    )
    parser.add_argument("--all", action="store_true", help="match the framework's methods too")
    parser.add_argument("--no-il", dest="il", action="store_false", help="leave out the IL")
    parser.add_argument("--no-code", dest="code", action="store_false", help="leave out the machine code")
    parser.add_argument("--no-calls", dest="calls", action="store_false", help="leave out the call sites")
    parser.add_argument("--bytes", action="store_true", help="print each instruction's encoding")
    add = parser.add_argument_group("with '-- COMMAND'").add_argument
    add("--optimize", action="store_true", help="switch tiering off, so that the method is optimised at once")
    add("--duration", type=trace_source.seconds, metavar="S", help="end the program after S seconds")
    parser.set_defaults(pid=None, save=None, sdk=False)
    add_build_options(parser)
    add_output_options(parser)


def run(args: argparse.Namespace) -> int:
    if args.command_line is not None:
        return _under_the_jit(args)
    if args.optimize or args.duration:
        raise UsageError("--optimize and --duration are for a program; add '-- COMMAND'")
    from ilfate.queries.show.details import show_methods
    from ilfate.render.show import show_view

    usual = _FEW if chosen_format(args) == "text" and not args.output else None
    limit = usual if args.top is None else args.top or None
    build = build_from(args.build, args)
    with reporting(build):
        shown = show_methods(build, args.subject, limit=limit, il=args.il, code=args.code, calls=args.calls)
    emit(show_view(build, shown, encodings=args.bytes), args, rows=_FEW)
    return 0


def _under_the_jit(args: argparse.Namespace) -> int:
    from ilfate.queries.show.jitted import Disassembly
    from ilfate.render.show_jitted import jitted_view

    if not args.command_line:
        raise UsageError("give the program's command after '--'")
    if (
        args.build
        or args.rid
        or args.configuration
        or args.symbols
        or args.mstat
        or args.graph
        or args.reference
    ):
        raise UsageError("give a BUILD or '-- COMMAND', not both")
    trace_source.check_outputs(args)
    with Disassembly(args.subject, framework=args.all, encodings=args.bytes) as disassembly:
        environment = disassembly.environment | ({"DOTNET_TieredCompilation": "0"} if args.optimize else {})
        monitor = trace_source.monitor_from(
            args, generic_arguments=True, environment=environment, variables=disassembly.variables
        )
        with trace_source.running(monitor):
            traces = monitor.traces()
            status = trace_source.finish(monitor, args, strict=True)
        # The JIT writes the end of its file only as the program exits.
        try:
            shown = disassembly.read(traces)
        except NoMatchError as error:
            if not status:
                raise
            note(str(error))
            return status
    for warning in shown.warnings:
        warn(warning)
    emit(jitted_view(shown, code=args.code), args, rows=_FEW, stream=trace_source.report_stream(args))
    return status
