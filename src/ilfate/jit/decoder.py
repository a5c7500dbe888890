"""Pairs the runtime's events into compilations, from a file or from a live stream alike."""

import struct
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TypeAlias

from ilfate.base.limits import MAX_NESTING
from ilfate.formats.nettrace import runtime
from ilfate.formats.nettrace.events import GAP, THREAD_BITS, Event, EventReader
from ilfate.jit.code_map import CodeMap
from ilfate.jit.compilations import Compilation, Completeness, InliningDecision, Process
from ilfate.jit.methods import UNKNOWN_METHOD, TracedMethod, TracedModule

_Verdict: TypeAlias = tuple[list[TracedMethod], str | None, bool | None]

_INDIRECT = "<null>"
_CORE_LIBRARY = "System.Private.CoreLib"


class TraceDecoder:
    """Takes a stream's bytes; gives compilations as they start.

    Without `stacks` and `inlining` it holds only what is needed to tell a first compilation from a later one.
    If the stream holds further processes, each gets a decoder of its own in `others`.
    """

    def __init__(
        self,
        name: str,
        *,
        stacks: bool,
        inlining: bool,
        folders: Sequence[Path] = (),
        origin_ticks: int | None = None,
    ) -> None:
        self.reader = EventReader(name, runtime.KINDS | (runtime.INLINING_KINDS if inlining else {}))
        self.modules: list[TracedModule] = []
        self.process = Process(CodeMap(self._module, stacks), self.modules)
        self.others: dict[int, TraceDecoder] = {}
        self.decisions: list[InliningDecision] = []
        self.command_line: str | None = None
        self.has_rundown = False
        self._unreadable_events = 0
        self._stacks = stacks
        self._folders = folders
        self._inlining = inlining
        self._origin_ticks = origin_ticks
        self._started: list[Compilation] = []
        self._modules: dict[int, TracedModule] = {}
        self._assembly_names: dict[int, str] = {}
        self._unnamed: dict[int, list[TracedModule]] = {}
        self._compiled: dict[TracedModule, set[int]] = {}
        self._running: dict[int, list[tuple[Compilation, bytes]]] = {}
        self._named: dict[runtime.Names, TracedMethod] = {}
        self._verdicts: dict[tuple[int, int, bytes], _Verdict] = {}
        self._type_names: dict[int, str] = {}
        self._details: dict[int, tuple[int, tuple[int, ...]]] = {}
        self._before_program = False
        self.from_start = False
        # After an attach: what a rundown shows the JIT to have compiled, and what it may have.
        self._earlier: dict[int, tuple[int, int]] = {}
        self._doubtful: dict[int, Compilation] = {}
        # The load events so far, until a start event shows that the trace has those too.
        self._loads: list[Event] | None = []

    def feed(self, data: bytes) -> None:
        for events in self.reader.feed(data):
            self._route(events)

    def take(self, *, at_rest: bool = True) -> list[Compilation]:
        """Return the compilations that have started since the last call, in order of start.

        Unless the stream is `at_rest`, the latest events wait, since older ones may still follow them.
        """
        if at_rest:
            self._route(self.reader.flush())
        unreadable = sum(each._unreadable_events for each in (self, *self.others.values()))
        self.process.completeness = Completeness(
            self.reader.lost_events, unreadable, self.reader.blocks.truncated
        )
        started, self._started = self._started, []
        return started

    def make_do_with_loads(self) -> None:
        """At the end of a trace without any start event, take each load of jitted code for a compilation."""
        self._route(self.reader.flush())
        for ticks, _, thread, _, payload in self._loads or ():
            try:
                if runtime.CODE.unpack_from(payload)[-1] & runtime.JITTED:
                    self._start((ticks, runtime.START, thread, b"", runtime.start_of(payload)))
                    self._end(ticks, thread, payload)
                    self._started[-1].elapsed_ticks = None
            except ValueError:
                self._unreadable_events += 1
        for other in self.others.values():
            other.make_do_with_loads()

    def learn(self, rundown: bytes) -> None:
        """Take modules and code from another session of the same process."""
        reader = EventReader(self.reader.blocks.name, runtime.KINDS)
        for events in (*reader.feed(rundown), reader.flush()):
            self._handle([event for event in events if event[1] not in (runtime.START, runtime.LOAD, GAP)])

    def _route(self, events: list[Event]) -> None:
        reader, by_process = self.reader, {0: events}
        if reader.has_other_processes:
            by_process = {0: []}
            for ticks, kind, both, stack, payload in events:
                process_id, thread = divmod(both, 1 << THREAD_BITS)
                by_process.setdefault(process_id, []).append((ticks, kind, thread, stack, payload))
        for process_id, own in by_process.items():
            (self._other(process_id) if process_id else self)._handle(own)

    def _other(self, process_id: int) -> "TraceDecoder":
        if process_id not in self.others:
            other = self.others[process_id] = TraceDecoder(
                "", stacks=self._stacks, inlining=self._inlining, folders=self._folders
            )
            other.reader, other.process.id = self.reader, process_id
        return self.others[process_id]

    def _handle(self, events: list[Event]) -> None:
        if header := self.reader.header:
            process = self.process
            process.id, process.code.pointer_size = process.id or header.process_id, header.pointer_size
            process.origin_ticks = header.start_ticks if self._origin_ticks is None else self._origin_ticks
            process.ticks_per_ms = header.ticks_per_second / 1000
        handlers: dict[int, Callable[[Event], None]] = {
            runtime.START: self._start,
            runtime.LOAD: self._load,
            runtime.INLINED: self._decision,
            runtime.NOT_INLINED: self._decision,
            runtime.MODULE: self._describe_module,
            runtime.RUNDOWN_MODULE: self._describe_module,
            runtime.ASSEMBLY: self._name_assembly,
            runtime.RUNDOWN_METHOD: self._rundown_method,
            runtime.PROCESS: self._describe_process,
            runtime.TYPES: self._name_types,
            runtime.METHOD_DETAILS: self._note_details,
            runtime.IL_MAP: lambda event: self.process.code.add_il_map(event[4]),
            GAP: self._gap,
        }
        for event in events:
            try:
                handlers[event[1]](event)
            except (struct.error, ValueError):
                self._unreadable_events += 1

    def _module(self, module_id: int) -> TracedModule:
        module = self._modules.get(module_id)
        if module is None:
            module = self._modules[module_id] = TracedModule(self._folders)
            self._compiled[module] = set()
        return module

    def _start(self, event: Event) -> None:
        ticks, _, thread, stack, payload = event
        method_id, module_id, token, il_size = runtime.read_start(payload)
        self._loads = None
        module, first = self._modules.get(module_id) or self._module(module_id), True
        if self._before_program and module is not self.modules[0]:
            self._before_program = False
        # A dynamic method is never compiled twice, but its id is used again.
        if token:
            compiled = self._compiled[module]
            first = method_id not in compiled
            compiled.add(method_id)
            if method_id in self._earlier and self._earlier[method_id][0] < ticks:
                first = False
        known = bool(token), self._before_program, first, thread, il_size or None
        compilation = Compilation(self.process, payload, module, method_id, ticks, stack, *known)
        if self._details and (details := self._details.pop(thread, None)) and details[0] == method_id:
            compilation.argument_names = [self._type_names.get(type_id, "") for type_id in details[1]]
        self._started.append(compilation)
        running = self._running.setdefault(thread, [])
        running.append((compilation, runtime.written(compilation.traced.names) if self._inlining else b""))
        # A compilation that fails has no end.
        if len(running) > MAX_NESTING:
            del running[0]

    def _load(self, event: Event) -> None:
        ticks, _, thread, _, payload = event
        self._end(ticks, thread, payload)
        self.process.code.add(ticks, payload)
        if self._loads is not None:
            self._loads.append(event)

    def _end(self, ticks: int, thread: int, payload: bytes) -> None:
        method_id, _, address, size, token, flags = runtime.CODE.unpack_from(payload)
        running = self._running.get(thread, [])
        depth = len(running) - 1
        while depth >= 0 and running[depth][0].method_id != method_id:
            depth -= 1
        if depth < 0:
            return
        ended = running[depth][0]
        while len(running) > depth + 1:
            ended.nested_ticks += running.pop()[0].nested_ticks
        running.pop()
        ended.elapsed_ticks = ticks - ended.start_ticks
        ended.address, ended.native_size, ended.flags = address, size, flags
        ended.replaces_code = token != 0 and runtime.is_later_version(payload, ended.start_event)
        if ended.replaces_code and ended.first and not self.from_start:
            self._doubtful[method_id] = ended
            self._settle(method_id)
        if running:
            running[-1][0].nested_ticks += ended.elapsed_ticks
        else:
            del self._running[thread]

    def _name_types(self, event: Event) -> None:
        self._type_names.update(runtime.read_types(event[4]))

    def _note_details(self, event: Event) -> None:
        self._details[event[2]] = runtime.read_method_details(event[4])

    def _gap(self, event: Event) -> None:
        # The next end on this thread could belong to a start that was lost.
        self._running.pop(event[2], None)

    def _rundown_method(self, event: Event) -> None:
        ticks, _, _, _, payload = event
        method_id, _, address, _, _, flags = runtime.CODE.unpack_from(payload)
        self.has_rundown = True
        # Of a trace that saw it loaded, jitted code is known already.
        if flags & runtime.JITTED and self.from_start and not self.reader.lost_events:
            return
        self.process.code.add(ticks, payload)
        if flags & runtime.JITTED and not self.from_start:
            # The original code of a method is listed before its later versions.
            self._earlier.setdefault(method_id, (ticks, address))
            self._settle(method_id)

    def _settle(self, method_id: int) -> None:
        """The code that a compilation replaced was not precompiled if the JIT had made it."""
        if method_id in self._doubtful and method_id in self._earlier:
            compilation = self._doubtful.pop(method_id)
            compilation.first = compilation.address == self._earlier[method_id][1]

    def _decision(self, event: Event) -> None:
        _, kind, thread, _, payload = event
        root = compilation = None
        skipped = 0
        if running := self._running.get(thread):
            current, written = running[-1]
            # Without the root's name, most events repeat an earlier one and need not be decoded again.
            if payload.startswith(written):
                root, compilation = current.traced, current
                skipped = 1 + payload.startswith(written, len(written))
                payload = payload[skipped * len(written) :]
        key = kind, skipped, payload
        methods, reason, always = self._verdicts.get(key) or self._read_verdict(*key)
        root = root or methods[0]
        caller = root if skipped == 2 or (not skipped and methods[1] is root) else methods[-2]
        callee = UNKNOWN_METHOD if methods[-1].names[1] == _INDIRECT else methods[-1]
        self.decisions.append(InliningDecision(root, caller, callee, reason, always, compilation))

    def _read_verdict(self, kind: int, skipped: int, payload: bytes) -> _Verdict:
        names, reason, always = runtime.read_inlining(payload, kind == runtime.INLINED, 3 - skipped)
        verdict = self._verdicts[kind, skipped, payload] = [*map(self._method, names)], reason, always
        return verdict

    def _method(self, names: runtime.Names) -> TracedMethod:
        return self._named.get(names) or self._named.setdefault(names, TracedMethod(names))

    def _describe_module(self, event: Event) -> None:
        module_id, assembly_id, flags, path, pdb_id = runtime.read_module(event[4])
        module = self._module(module_id)
        if module.path is not None:
            if event[1] == runtime.RUNDOWN_MODULE:
                return
            # The id of a module that was unloaded is used again, and so are those of its methods.
            del self._compiled[self._modules.pop(module_id)]
            module = self._module(module_id)
        module.path, module.pdb_id = path, pdb_id
        module.ready_to_run = bool(flags & runtime.READY_TO_RUN_MODULE)
        module.is_dynamic = bool(flags & runtime.DYNAMIC_MODULE)
        module.full_name = self._assembly_names.get(assembly_id)
        if module.full_name is None:
            self._unnamed.setdefault(assembly_id, []).append(module)
        self.modules.append(module)
        if event[1] == runtime.MODULE and module.assembly == _CORE_LIBRARY:
            self._before_program = self.from_start = True
        # The second module is the program, which cannot begin without the third, System.Runtime.
        elif len(self.modules) > 2:
            self._before_program = False

    def _name_assembly(self, event: Event) -> None:
        assembly_id, name = runtime.read_assembly(event[4])
        self._assembly_names[assembly_id] = name
        for module in self._unnamed.pop(assembly_id, ()):
            module.full_name = name

    def _describe_process(self, event: Event) -> None:
        self.command_line = runtime.read_command_line(event[4])
