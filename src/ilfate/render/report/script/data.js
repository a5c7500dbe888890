// The embedded data. Each section is unpacked when it is first needed.

/**
 * @template T
 * @param {() => T} make
 * @returns {() => T}
 */
function once(make) {
  /** @type {[T] | undefined} */
  let made;
  return () => {
    made ??= [make()];
    return made[0];
  };
}

/**
 * @template {keyof Sections} K
 * @param {K} name
 * @returns {Promise<Sections[K]>}
 */
function unpack(name) {
  const text = atob(document.getElementById(`data-${name}`)?.textContent ?? "");
  const bytes = new Uint8Array(text.length);
  for (let at = 0; at < text.length; at++) bytes[at] = text.charCodeAt(at);
  const packed = new ReadableStream({
    start(stream) {
      stream.enqueue(bytes);
      stream.close();
    },
  });
  return new Response(packed.pipeThrough(new DecompressionStream("deflate"))).json();
}

/** @param {Deltas} deltas */
function summed(deltas) {
  const values = new Float64Array(deltas);
  for (let at = 1; at < values.length; at++) values[at] += values[at - 1];
  return values;
}

/**
 * @template T
 * @param {Coded<T>} column
 * @param {number} row
 */
function cell(column, row) {
  return column.values[column.codes[row]];
}

/**
 * Return the function that lists a node's children, the heaviest first.
 * @param {Float64Array} parents
 * @param {(node: number) => number} weight
 */
function childLists(parents, weight) {
  /** @type {(number[] | undefined)[]} */
  const lists = new Array(parents.length);
  for (let node = 1; node < parents.length; node++) {
    const siblings = lists[parents[node]];
    if (siblings) siblings.push(node);
    else lists[parents[node]] = [node];
  }
  return (/** @type {number} */ node) => lists[node]?.sort((a, b) => weight(b) - weight(a)) ?? [];
}

/** The nodes from the top down to this one. @param {Float64Array} parents @param {number} node */
function lineage(parents, node) {
  const nodes = [];
  for (let above = node; above >= 0; above = parents[above]) nodes.push(above);
  return nodes.reverse();
}

const loadMethods = once(async () => {
  const table = await unpack("methods");
  if (!table) return null;
  /** @type {string[]} */
  const assemblyOf = [];
  for (const [name, rows] of table.assemblies) for (let row = 0; row < rows; row++) assemblyOf.push(name);
  return {
    ...table,
    tokens: summed(table.tokens),
    assemblyOf,
    bodies: { ...table.bodies, rows: summed(table.bodies.rows), addresses: summed(table.bodies.addresses) },
  };
});

/** @typedef {NonNullable<Awaited<ReturnType<typeof loadMethods>>>} MethodTable */

const loadTree = once(async () => {
  const [tree, table] = await Promise.all([unpack("tree"), loadMethods()]);
  const [parents, methods, types] = [tree.parents, tree.methods, tree.types].map(summed);
  const names = tree.names.map((name, node) => name ?? table?.names[methods[node]] ?? "");
  const children = childLists(parents, (node) => tree.sizes[node]);
  // Below a namespace, only a generic definition holds types.
  const gatherers = new Set(types.map((type) => parents[type]).filter((node) => names[node]?.includes("<")));
  return { ...tree, parents, methods, types, names, children, gatherers };
});

/** The tiles of a method's bodies, the largest first. @param {SizeTree} tree @param {number} row */
function tilesOf({ methods, sizes }, row) {
  const nodes = [];
  for (let node = methods.indexOf(row); node >= 0; node = methods.indexOf(row, node + 1)) nodes.push(node);
  return nodes.sort((a, b) => sizes[b] - sizes[a]);
}

const loadInlining = once(() => unpack("inlining"));
const loadWarnings = once(() => unpack("warnings"));

const loadChains = once(async () => {
  const chains = await unpack("chains");
  return (
    chains && {
      ...chains,
      rows: summed(chains.rows),
      ends: summed(chains.ends),
      tiles: summed(chains.tiles),
      tileEnds: summed(chains.tileEnds),
      parents: summed(chains.parents),
      methods: summed(chains.methods),
    }
  );
});
