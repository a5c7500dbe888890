// A table of any length. Only the rows in sight exist.

const ROW_HEIGHT = 30;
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

class Grid {
  /** @param {GridOptions} options */
  constructor(options) {
    this.options = options;
    /** @type {number[]} */
    this.items = [];
    this.position = -1;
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
    const page = () => Math.max(1, Math.floor(this.scroller.clientHeight / ROW_HEIGHT) - 1);
    onKeys(this.element, {
      ArrowDown: () => this.move(this.position + 1),
      ArrowUp: () => this.move(this.position - 1),
      PageDown: () => this.move(this.position + page()),
      PageUp: () => this.move(this.position - page()),
      Home: () => this.move(0),
      End: () => this.move(this.items.length),
    });
    new ResizeObserver(() => this.reveal()).observe(this.scroller);
  }

  /** @param {number[]} items @param {number} selected An item, or -1. */
  show(items, selected) {
    if (items !== this.items) {
      this.items = items;
      this.spacer.style.height = `${Math.min(items.length * ROW_HEIGHT, TALLEST)}px`;
      this.scroller.scrollTop = 0;
      this.element.setAttribute("aria-rowcount", String(items.length + 1));
    }
    this.position = items.indexOf(selected);
    this.reveal();
  }

  /** @param {string} key @param {boolean} descending */
  showOrder(key, descending) {
    this.heads.forEach((head, at) => {
      const order = descending ? "descending" : "ascending";
      head.setAttribute("aria-sort", this.options.columns[at].sort === key ? order : "none");
    });
  }

  /** @param {number} position */
  open(position) {
    if (position >= 0) (this.options.open ?? this.options.select)(this.items[position]);
  }

  /** @param {number} position */
  move(position) {
    if (!this.items.length) return;
    this.position = Math.max(0, Math.min(position, this.items.length - 1));
    this.options.select(this.items[this.position]);
  }

  /** The pixels of rows that pass for each pixel of scrolling. */
  get scale() {
    const [all, seen] = [this.items.length * ROW_HEIGHT, this.scroller.clientHeight];
    return all > TALLEST ? (all - seen) / (TALLEST - seen) : 1;
  }

  /** Scroll the selection into sight: just so far if it is near, and else to the middle. */
  reveal() {
    const seen = this.scroller.clientHeight;
    const below = this.position * ROW_HEIGHT - this.scroller.scrollTop * this.scale;
    const excess = Math.min(below, 0) + Math.max(below + ROW_HEIGHT - seen, 0);
    if (this.position >= 0 && excess) {
      const shift = (Math.abs(excess) > seen ? below - seen / 2 : excess) / this.scale;
      this.scroller.scrollTop += Math.sign(shift) * Math.ceil(Math.abs(shift));
    }
    this.draw();
  }

  draw() {
    const { scrollTop, clientHeight } = this.scroller;
    const top = Math.max(0, scrollTop * this.scale);
    const first = Math.floor(top / ROW_HEIGHT);
    const seen = this.items.slice(first, first + Math.ceil(clientHeight / ROW_HEIGHT) + 1);
    this.rows.style.transform = `translateY(${Math.max(0, scrollTop) - (top % ROW_HEIGHT)}px)`;
    fill(this.rows, ...seen.map((item, at) => this.row(item, first + at)));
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
        "aria-selected": String(position === this.position),
      },
      ...cells(item).map((content, at) =>
        h("div", { role: "gridcell", class: columns[at].kind ?? "" }, content),
      ),
    );
  }
}
