// Ordering rows, and remembering the result.

/** The orders of a table. The link's `sort` is a key, with a minus sign for descending. */
class Orders {
  /**
   * @param {number} count
   * @param {Record<string, (row: number) => number | string>} keys
   * @param {string[]} firstOrders The way that each key sorts at first; the default order comes first.
   */
  constructor(count, keys, firstOrders) {
    this.count = count;
    this.keys = keys;
    this.firstOrders = firstOrders;
    /** @type {Map<string, number[]>} */
    this.sorted = new Map();
  }

  /** @param {URLSearchParams} state */
  chosen(state) {
    const asked = state.get("sort") ?? "";
    const order = Object.hasOwn(this.keys, asked.replace(/^-/, "")) ? asked : this.firstOrders[0];
    return { order, key: order.replace(/^-/, ""), descending: order.startsWith("-") };
  }

  /** Every row, in the order that the link asks for. @param {URLSearchParams} state */
  rows(state) {
    const { order, key, descending } = this.chosen(state);
    let rows = this.sorted.get(order);
    if (!rows) {
      rows = Array.from({ length: this.count }, (_, row) => row);
      const [values, sign] = [rows.map(this.keys[key]), descending ? -1 : 1];
      rows.sort((a, b) => (values[a] < values[b] ? -sign : values[a] > values[b] ? sign : 0));
      this.sorted.set(order, rows);
    }
    return rows;
  }

  /** Sort by a key, or turn its order round. @param {string} key */
  toggle(key) {
    const now = this.chosen(currentRoute().state);
    const descending = now.key === key ? !now.descending : this.firstOrders.includes(`-${key}`);
    adjust({ sort: descending ? `-${key}` : key });
  }
}

/**
 * Remember the last result, so that moving the selection does not search again.
 * @template T
 * @param {string[]} settings Those that the result depends on.
 * @param {(state: URLSearchParams) => T} compute
 * @returns {(state: URLSearchParams) => T}
 */
function dependingOn(settings, compute) {
  /** @type {{key: string, result: T} | undefined} */
  let last;
  return (state) => {
    const key = JSON.stringify(settings.map((name) => state.get(name)));
    if (last?.key !== key) last = { key, result: compute(state) };
    return last.result;
  };
}
