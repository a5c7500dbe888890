// The sections of data that data.py writes. In a column of rows or nodes, -1 means none.

/** A column of few distinct values. */
interface Coded<T> {
  values: T[];
  codes: number[];
}

/** Each number less the one before. */
type Deltas = number[];

type Tone = "application" | "framework" | "data" | "unknown";
type Child = Node | string | null | undefined | false;

interface Reference {
  name: string;
  row: number | null;
}

interface Cause {
  method: Reference;
  size: number;
  uses: string | null;
  at: string | null;
}

interface Growth {
  baseline: string;
  total: [number, number];
  file: [number, number] | null;
  fileTitle: string;
  download: [number, number] | null;
  basis: string;
  warnings: string[];
  causes: Cause[] | null;
  unexplained: number | null;
  settings: { kind: string; name: string; old: string | null; new: string | null }[];
}

interface Part {
  node: number;
  name: string;
  size: number;
  tone: Tone;
}

/** Its times are in hundredths of a millisecond, as `jit` prints them. */
interface TraceTotals {
  name: string;
  methods: number;
  all: [compilations: number, time: number];
  tracing: [compilations: number, time: number];
  unfinished: number;
  isPartial: boolean;
  warnings: string[];
  tiers: [tier: string | null, compilations: number, time: number][];
}

interface Summary {
  version: string;
  name: string;
  facts: string;
  framework: boolean;
  isOnlyIL: boolean;
  files: [role: string, name: string][];
  assembliesRead: number;
  gaps: { methods?: string; chains?: string; calls?: string; inlining?: string; warnings?: string };
  warnings: string[];
  fileSize: number | null;
  fileTitle: string;
  downloadSize: number | null;
  total: number;
  savings: [name: string, size: number][];
  applicationSize: number;
  basis: string;
  kinds: { name: string; size: number }[];
  largest: Part[];
  largestTypes: Part[];
  advice: [change: string, estimate: number | null, givesUp: string, at: string | null][];
  inlining: { inlined: number; refused: number } | null;
  compilerWarnings: number | null;
  fates: { name: string; meaning: string; application: number; framework: number }[];
  causes: Cause[] | null;
  uncaused: number | null;
  growth: Growth | null;
  jit: TraceTotals[];
}

interface Methods {
  assemblies: [name: string, rows: number][];
  applicationRows: number;
  names: string[];
  tokens: Deltas;
  fates: number[];
  sizes: (number | null)[];
  evidence: Coded<[kind: string, detail: string][]>;
  reflectable: Coded<boolean | null>;
  bodies: { rows: Deltas; addresses: Deltas; sizes: (number | null)[]; symbols: (string | null)[] };
  foldedInto: Record<number, Reference | undefined>;
  /** Each is a row, or the name of a method that has none. */
  inlinedInto: Record<number, (number | string)[] | undefined>;
}

interface Tree {
  parents: Deltas;
  /** Null where the name is that of its method. */
  names: (string | null)[];
  sizes: number[];
  tones: Coded<Tone>;
  methods: Deltas;
  types: Deltas;
}

interface Chains {
  log: string;
  isFull: boolean;
  rows: Deltas;
  ends: Deltas;
  tiles: Deltas;
  tileEnds: Deltas;
  parents: Deltas;
  /** Null where the name is that of its method. */
  names: (string | null)[];
  methods: Deltas;
  verbs: Coded<string>;
  marks: Coded<string | null>;
  own: Coded<boolean>;
  starts: Coded<string | null>;
  uses: Coded<string | null>;
  conditions: Coded<[text: string, at: string | null] | null>;
}

interface Changes {
  parents: Deltas;
  names: string[];
  old: number[];
  new: number[];
  changes: Coded<string>;
  fates: { method: Reference; old: string; new: string }[] | null;
  inlining: { caller: Reference; callee: Reference; inlined: boolean; reason: string; at: string | null }[];
}

/** Its times are in microseconds, and those that are shown in hundredths of a millisecond. */
interface Timeline {
  names: Coded<string>;
  assemblies: Coded<string | null>;
  methods: (number | null)[];
  tiers: Coded<string | null>;
  threads: Coded<number>;
  starts: Deltas;
  elapsed: (number | null)[];
  durations: (number | null)[];
  shownStarts: Deltas;
  shownDurations: (number | null)[];
  ilSizes: (number | null)[];
  nativeSizes: (number | null)[];
  first: Coded<boolean>;
  background: Coded<boolean | null>;
  tracing: Coded<boolean>;
}

interface PolymorphicCall {
  callee: Reference;
  caller: Reference;
  at: string | null;
  sites: number;
  open: boolean;
  targetCount: number;
  targets: Reference[];
}

interface Calls {
  histogram: [targets: string, sites: number][];
  liveMethods: number;
  liveClasses: number;
  polymorphicCount: number;
  openSites: number;
  polymorphic: PolymorphicCall[];
}

interface Refusal {
  root: Reference;
  /** Null where the root itself was found unfit for any caller. */
  caller: Reference | null;
  /** Null for an indirect call. */
  callee: Reference | null;
  reason: number;
  at: string | null;
}

interface Inlining {
  reasons: { reason: string; count: number; advice: string | null }[];
  refusals: Refusal[];
}

interface WarningGroup {
  at: string | null;
  method: Reference | null;
  uses: string | null;
  risk: string;
  fix: string;
  alsoFrom: string[];
  members: { code: string; message: string; about: Reference }[];
}

type Keys = Record<string, (() => void) | undefined>;

interface Sections {
  inlining: Inlining | null;
  warnings: { groups: WarningGroup[]; gone: number } | null;
  summary: Summary;
  methods: Methods | null;
  tree: Tree;
  chains: Chains | null;
  changes: Changes | null;
  timelines: Timeline[];
  calls: Calls | null;
}

/** One tab. All of its state is in the link, which `update` is given each time that it changes. */
interface View {
  element: HTMLElement;
  /** The list that has the focus on arrival, and that the arrow keys move in. */
  grid?: Grid;
  /** They work wherever the focus is. */
  keys?: Keys;
  update?: (state: URLSearchParams) => void;
}
