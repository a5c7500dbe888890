// Finding names as they were typed, or as ilfate or the runtime printed them.

const FRAME = /^at +(\S.*?\))(?:\+MoveNext\(\))?(?: (?:\+ 0x|in |\(starts at ).*)?$/s;
const TRAILING_MARKS = /(?<=\))(?: +\[[^\]]*\])+$/;

/** Letter case and the kind of separator do not count. @param {string} text */
function folded(text) {
  return text.toLowerCase().replace(/::|\+/g, ".");
}

/** `box<int>.put(t)` becomes `box.put(t)`. A made-up name such as `<main>$` stays. @param {string} name */
function withoutArguments(name) {
  if (!/[<`[]/.test(name)) return name;
  let [kept, depth] = ["", 0];
  for (let at = 0; at < name.length; at++) {
    const letter = name[at];
    if (!depth && letter === "(") return kept.replace(/`\d+/g, "") + name.slice(at);
    if ("<[".includes(letter) && (depth || /[^.\s]$/.test(kept))) depth++;
    else if (!depth) kept += letter;
    else if (">]".includes(letter)) depth--;
  }
  return kept.replace(/`\d+/g, "");
}

/** Whether the pieces occur in the text, in this order. @param {string} text @param {string[]} pieces */
function holds(text, pieces) {
  let from = 0;
  for (const piece of pieces) {
    from = text.indexOf(piece, from);
    if (from < 0) return false;
    from += piece.length;
  }
  return true;
}

/** Some names, any of which may be the name of several rows. */
class Names {
  /** @param {string[]} names @param {(row: number) => number} nameOf @param {(row: number) => string} assemblyOf */
  constructor(names, nameOf, assemblyOf) {
    this.nameOf = nameOf;
    this.assemblyOf = assemblyOf;
    this.whole = once(() => names.map(folded));
    this.bare = once(() => this.whole().map(withoutArguments));
  }

  /**
   * Every word must occur, `*` is any text, and `Name!` picks an assembly. Where nothing matches, less of
   * the query is used, and the note says so.
   * @param {string} query @param {number[]} rows
   */
  find(query, rows) {
    const text = (FRAME.exec(query.trim())?.[1] ?? query.trim()).replace(TRAILING_MARKS, "");
    if (!text) return { rows, note: "" };
    const [, wanted = "", rest] = /^(?:([\w.*-]+)!)?(.*)$/s.exec(folded(text)) ?? [];
    const home = new RegExp(`^${wanted.replaceAll(".", "\\.").replace(/\*+/g, ".*")}$`, "i");
    const having = (/** @type {string} */ asked, /** @type {string[]} */ names) => {
      const words = asked.split(/\s+/).map((word) => word.split("*"));
      return rows.filter(
        (row) =>
          words.every((pieces) => holds(names[this.nameOf(row)], pieces)) &&
          (!wanted || home.test(this.assemblyOf(row))),
      );
    };
    const exact = having(rest, this.whole());
    if (exact.length) return { rows: exact, note: "" };
    const bare = withoutArguments(rest);
    const generic = having(bare, this.bare());
    if (generic.length) return { rows: generic, note: "whatever their type arguments" };
    const overloads = /^\S+\(.*\)/s.test(bare) ? having(bare.replace(/\(.*/s, "("), this.bare()) : [];
    return { rows: overloads, note: overloads.length ? "whatever their parameters" : "" };
  }
}

/** The methods that hold an address, or have a token or a symbol. @param {MethodTable} table @param {string} query */
function methodsAt({ bodies, tokens }, query) {
  const text = query.trim();
  const digits = /^(?:(?:\S+\s*\+\s*)?0x|(?=[a-f]*\d)(?=.{4}))([\da-f]+)$/i.exec(text)?.[1];
  const number = digits ? Number.parseInt(digits, 16) : Number.NaN;
  /** @type {Set<number>} */
  const found = new Set();
  bodies.rows.forEach((row, body) => {
    const offset = number - bodies.addresses[body];
    if ((offset >= 0 && offset < (bodies.sizes[body] || 1)) || bodies.symbols[body] === text) found.add(row);
  });
  if (digits?.length === 8) {
    for (let row = tokens.indexOf(number); row >= 0; row = tokens.indexOf(number, row + 1)) found.add(row);
  }
  return found;
}
