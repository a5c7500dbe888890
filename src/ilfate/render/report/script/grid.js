// A table of any length, whose rows are as tall as their names need. Only the rows in sight exist.

const LEAST_ROW_HEIGHT = 30;
// Browsers limit an element's height, so beyond this a pixel of scrolling stands for several.
const TALLEST = 8_000_000;

/**
 * @typedef {object} GridOptions
 * @property {string} id Also the class that gives the columns their widths.
 * @property {string} label
 * @property {{title: string, kind?: string, sort?: string}[]} columns
 * @property {(item: number) => Child[]} cells
 * @property {(item: number) => void} select Called for the arrow keys.
 * @property {(item: number) => void} [open] Called for a click or Enter; by default, `select`.
 * @property {(key: string) => void} [sort]
 */

/**
 * The last screenful of rows is measured, so that the list ends where scrolling does. Each row before those
 * stands for the same distance of scrolling.
 */
class Grid {
  /** @param {GridOptions} options */
  constructor(options) {
    this.options = options;
    /** @type {number[]} */
    this.items = [];
    this.position = -1;
    /** @type {Map<number, HTMLElement>} */
    this.made = new Map();
    this.order = "";
    this.isResorted = false;
    this.isSteered = false;
    this.layout = { width: -1, head: 0, unit: LEAST_ROW_HEIGHT, tail: [0] };
    this.heads = options.columns.map(({ title, kind = "", sort }) =>
      h(
        "div",
        { role: "columnheader", class: kind },
        sort ? button({}, () => options.sort?.(sort), title) : title,
      ),
    );
    this.rows = h("div", { class: "rows", role: "rowgroup" });
    this.spacer = h("div", "spacer", this.rows);
    this.scroller = h("div", { class: "scroller", tabindex: "-1" }, this.spacer);
    this.element = h(
      "div",
      { id: options.id, class: "grid", role: "grid", tabindex: "0", "aria-label": options.label },
      h("div", { class: "head", role: "row", "aria-rowindex": "1" }, ...this.heads),
      this.scroller,
    );
    this.scroller.addEventListener("scroll", () => this.draw());
    this.scroller.addEventListener("focus", () => this.element.focus({ preventScroll: true }));
    this.rows.addEventListener("click", ({ target }) => {
      const row = target instanceof Element && target.closest("[aria-rowindex]");
      if (row) this.open(Number(row.getAttribute("aria-rowindex")) - 2);
    });
    this.element.addEventListener("keydown", (event) => {
      if (event.key === "Enter" && event.target === this.element) this.open(this.position);
    });
    const page = () => Math.max(1, this.inSight().length - 1);
    this.arrows = {
      ArrowDown: () => this.move(this.position + 1),
      ArrowUp: () => this.move(this.position - 1),
    };
    onKeys(this.element, {
      ...this.arrows,
      PageDown: () => this.move(this.position + page()),
      PageUp: () => this.move(this.position - page()),
      Home: () => this.move(0),
      End: () => this.move(this.items.length),
    });
    // Measuring can change the scroller's own height, which an observer must not do within its callback.
    const resized = () => {
      if (this.scroller.clientWidth === this.layout.width) return this.draw();
      this.measure();
      this.reveal();
    };
    new ResizeObserver(() => requestAnimationFrame(resized)).observe(this.scroller);
  }

  /** @param {number[]} items @param {number} selected An item, or -1. */
  show(items, selected) {
    const isNew = items !== this.items;
    if (isNew) this.render(0, 0);
    this.items = items;
    this.position = items.indexOf(selected);
    if (isNew || this.scroller.clientWidth !== this.layout.width) this.measure();
    if (isNew) this.scroller.scrollTop = 0;
    this.element.setAttribute("aria-rowcount", String(items.length + 1));
    // Whoever sorts wants to see what comes first.
    if (this.isResorted) this.draw();
    else this.reveal();
    // The page scrolls too, once the pane has opened and taken its room.
    if (this.isSteered && !this.isResorted)
      queueMicrotask(() => this.made.get(this.position)?.scrollIntoView({ block: "nearest" }));
    this.isResorted = this.isSteered = false;
  }

  /** Call it before `show`. @param {string} key @param {boolean} descending */
  showOrder(key, descending) {
    const order = descending ? "descending" : "ascending";
    this.isResorted = this.order !== "" && this.order !== key + order;
    this.order = key + order;
    this.heads.forEach((head, at) => {
      head.setAttribute("aria-sort", this.options.columns[at].sort === key ? order : "none");
    });
  }

  /** @param {number} position */
  open(position) {
    this.isSteered = true;
    if (position >= 0) (this.options.open ?? this.options.select)(this.items[position]);
  }

  /** @param {number} position */
  move(position) {
    if (!this.items.length) return;
    this.position = Math.max(0, Math.min(position, this.items.length - 1));
    this.options.select(this.items[this.position]);
    this.element.focus({ preventScroll: true });
    this.isSteered = true;
  }

  /** No more rows than this can be in sight. */
  get screenful() {
    return Math.ceil(innerHeight / LEAST_ROW_HEIGHT) + 1;
  }

  /** Make some rows, and return their heights. @param {number} from @param {number} to */
  render(from, to) {
    // Rows that stay are kept: a finger or a pressed button would otherwise lose its target.
    const wanted = new Map(
      this.items
        .slice(from, to)
        .map((item, at) => [from + at, this.made.get(from + at) ?? this.row(item, from + at)]),
    );
    for (const [position, row] of this.made) if (!wanted.has(position)) row.remove();
    let next = this.rows.firstChild;
    for (const [position, row] of wanted) {
      row.setAttribute("aria-selected", String(position === this.position));
      if (row === next) next = row.nextSibling;
      else this.rows.insertBefore(row, next);
    }
    this.made = wanted;
    return Array.from(this.rows.children, (row) => row.getBoundingClientRect().height);
  }

  measure() {
    const head = Math.max(0, this.items.length - this.screenful);
    const tail = this.render(head, this.items.length);
    const unit = Math.min(sum(tail) / tail.length || LEAST_ROW_HEIGHT, TALLEST / head);
    this.spacer.style.height = `${Math.ceil(head * unit + sum(tail))}px`;
    this.layout = { width: this.scroller.clientWidth, head, unit, tail };
  }

  /** The rows that can be seen whole. */
  inSight() {
    const { top, bottom } = this.scroller.getBoundingClientRect();
    return [...this.rows.children].filter((row) => {
      const box = row.getBoundingClientRect();
      return box.top >= top - 1 && box.bottom <= bottom + 1;
    });
  }

  /** Scroll the selection into sight: just so far if it is near, and else to the middle. */
  reveal() {
    this.draw();
    const { position, scroller } = this;
    const row = this.rows.querySelector('[aria-selected="true"]');
    if (position < 0 || (row && this.inSight().includes(row))) return;
    const { head, unit, tail } = this.layout;
    const isBelow = row && row.getBoundingClientRect().top > scroller.getBoundingClientRect().top;
    const isJustAbove = !isBelow && (row || Math.abs(scroller.scrollTop / unit - position) < 2);
    const heights = this.render(Math.max(0, position - this.screenful), position + 1);
    let height = heights.pop() ?? 0;
    const room = Math.max(0, scroller.clientHeight - height);
    let [first, gap] = [position, isBelow ? room : isJustAbove ? 0 : room / 2];
    for (; gap > 0 && heights.length; first--) {
      height = heights.pop() ?? 0;
      gap -= height;
    }
    const hidden = Math.max(0, -gap);
    const top =
      first < head
        ? (first + hidden / height) * unit
        : head * unit + sum(tail.slice(0, first - head)) + hidden;
    scroller.scrollTop = isBelow ? Math.ceil(top) : Math.floor(top);
    this.draw();
  }

  draw() {
    const [{ head, unit }, top] = [this.layout, Math.max(0, this.scroller.scrollTop)];
    const first = Math.min(Math.floor(top / unit), head);
    const [height] = this.render(first, first + this.screenful);
    const hidden = first < head ? (top / unit - first) * height : top - head * unit;
    this.rows.style.transform = `translateY(${top - hidden}px)`;
    const active = this.rows.querySelector('[aria-selected="true"]');
    this.element.setAttribute("aria-activedescendant", active?.id ?? "");
  }

  /** @param {number} item @param {number} position */
  row(item, position) {
    const { id, columns, cells } = this.options;
    return h(
      "div",
      {
        id: `${id}-${item}`,
        role: "row",
        "aria-rowindex": String(position + 2),
      },
      ...cells(item).map((content, at) =>
        h("div", { role: "gridcell", class: columns[at].kind ?? "" }, content),
      ),
    );
  }
}
