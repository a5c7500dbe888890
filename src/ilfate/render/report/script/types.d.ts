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
  basis: string;
  warnings: string[];
  causes: Cause[] | null;
  unexplained: number | null;
  settings: { kind: string; name: string; old: string | null; new: string | null }[];
}

interface Summary {
  version: string;
  name: string;
  facts: string;
  framework: boolean;
  files: [role: string, name: string][];
  assembliesRead: number;
  gaps: { methods?: string; chains?: string; calls?: string };
  warnings: string[];
  fileSize: number | null;
  total: number;
  applicationSize: number;
  basis: string;
  kinds: { name: string; size: number }[];
  largest: { node: number; name: string; size: number; tone: Tone }[];
  advice: { property: string; size: number; concerns: string; gives_up: string }[];
  fates: { name: string; meaning: string; application: number; framework: number }[];
  causes: Cause[] | null;
  uncaused: number | null;
  growth: Growth | null;
  jit: [compilations: number, milliseconds: number][];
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
  inlinedInto: Record<number, Reference[] | undefined>;
}

interface Tree {
  parents: Deltas;
  /** Null where the name is that of its method. */
  names: (string | null)[];
  sizes: number[];
  tones: Coded<Tone>;
  methods: Deltas;
}

interface Chains {
  log: string;
  isFull: boolean;
  rows: Deltas;
  ends: Deltas;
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
}

/** Its columns of times are in microseconds. */
interface Timeline {
  name: string;
  warnings: string[];
  tierShares: [tier: string | null, compilations: number, milliseconds: number][];
  names: Coded<string>;
  assemblies: Coded<string | null>;
  methods: (number | null)[];
  tiers: Coded<string | null>;
  threads: Coded<number>;
  starts: Deltas;
  elapsed: (number | null)[];
  durations: (number | null)[];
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
  noPreexist: number;
  openSites: number;
  polymorphic: PolymorphicCall[];
}

interface Sections {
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
  update?: (state: URLSearchParams) => void;
}
